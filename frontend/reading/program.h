// A program once it has been read: every phrase is identified and every name resolved.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "frontend/reading/phrase.h"
#include "frontend/tracing/value.h"

namespace logos::frontend {

using VariableId = int;
struct Expr;

struct Type {
  Base base = Base::Real;
  const Type* element = nullptr;     ///< Of a list or a tensor, if it is stated.
  std::vector<const Expr*> shape{};  ///< Of a tensor, if it is stated.
};

struct Name {
  VariableId variable = kNone;
  std::string text{};
};

struct ListLiteral {};

/// pieces[0], the first operand, pieces[1] and so on.
struct Interpolation {
  std::vector<std::string> pieces;
  std::vector<std::optional<int>> decimals;
};

struct Application {
  const Phrase* phrase = nullptr;
  uint64_t clauses = 0;            ///< A bit for each clause that is present.
  bool ends_in_number = false;     ///< And no parenthesis closes it off.
  bool ends_in_attention = false;  ///< Likewise.
};

/// Stands for words that could not be read; the fault is in `Program::faults`.
struct Unreadable {};

struct Expr {
  Span span;
  std::variant<Value, Name, ListLiteral, Interpolation, Application, const Type*, Unreadable> form;
  std::vector<const Expr*> operands{};  ///< One for each slot of a phrase; null if it is absent.
  int depth = 1;

  template <class Form>
  const Form* as() const {
    return std::get_if<Form>(&form);
  }
  bool has_role(Role role) const {
    const auto* application = as<Application>();
    return application != nullptr && application->phrase->role == role;
  }
  bool names_an_item() const { return has_role(Role::Item) || has_role(Role::Lookup); }
};

/// One of the indices in a slot that takes them. It has both ends of a range, or neither.
struct NamedIndex {
  const Expr* word;
  const Expr* first;
  const Expr* last;

  const std::string& name() const { return std::get<Text>(*word->as<Value>()).str(); }
};

inline std::vector<NamedIndex> indices_in(const Expr& list) {
  std::vector<NamedIndex> indices;
  for (auto part = list.operands.begin(); part != list.operands.end(); part += 3)
    indices.push_back({part[0], part[1], part[2]});
  return indices;
}

struct Statement;

struct Block {
  std::vector<Statement> statements;
  std::vector<VariableId> variables;  ///< Those that end with it.
};

struct Let {
  VariableId variable;
  const Expr* value;
};

struct Branch {
  const Expr* condition;  ///< Null for a plain `Otherwise`.
  Block body;
};

struct If {
  std::vector<Branch> branches;
};

struct While {
  const Expr* condition;
  Block body;
  bool can_end = true;  ///< If not, a condition that holds once holds for ever.
};

struct Repeat {
  VariableId variable;
  const Expr* first;  ///< Null where the loop runs over the items of `last`.
  const Expr* last;
  Block body;
};

struct Return {
  const Expr* value;  ///< May be null.
};

struct Break {};

struct Command {
  const Expr* phrase;
};

struct Statement {
  Span span;
  std::variant<Let, If, While, Repeat, Return, Break, Command> form;
};

struct VariableInfo {
  std::string name;
  Span span;
  const Type* type = nullptr;

  /// These count the statements of the function's outermost block.
  size_t last_use = 0;
  std::vector<size_t> changed_by{};
};

struct Parameter {
  VariableId variable;
  bool is_state;
};

struct Function {
  std::string name;  ///< Its form, if it defines a phrase of several words.
  Span span;
  bool is_entry = false;  ///< It can be run by name, with no arguments.
  std::vector<Parameter> parameters{};
  const Type* result = nullptr;
  std::vector<VariableInfo> variables{};
  Block body{};
};

struct Module {
  std::string path;
  Span start;
  Vocabulary vocabulary;
  std::deque<Function> functions;
  std::vector<const Module*> uses;
};

}  // namespace logos::frontend

namespace logos {

struct Program {
  std::deque<frontend::Module> modules;  ///< The file itself, then all that it uses.
  std::deque<frontend::Expr> expressions;
  std::deque<frontend::Type> types;

  /// Names and phrases that could not be read. They are reported along with the faults that
  /// tracing the other sentences finds.
  std::vector<Diagnostic> faults;
};

}  // namespace logos
