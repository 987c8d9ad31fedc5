// A program once it has been read: every phrase is identified and every name resolved.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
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
  const Type* element = nullptr;     ///< The item type of a list or a tensor, if it is stated.
  std::vector<const Expr*> shape{};  ///< A tensor's shape, if it is stated.
};

struct Name {
  VariableId variable = kNone;
  std::string text{};
};

struct ListLiteral {};

/// A text with values in braces. It alternates pieces[0], the first operand, pieces[1] and so on.
struct Interpolation {
  std::vector<std::string> pieces;
  std::vector<std::optional<int>> decimals;
};

/// A use of a phrase. The `ends_in` fields and `open_slot` say what the phrase ends in, unless a
/// parenthesis closes it. They are used to find sentences that are ambiguous to a person.
struct Application {
  const Phrase* phrase = nullptr;
  uint64_t clauses = 0;            ///< A bit for each clause that is present.
  bool ends_in_number = false;     ///< As `X scaled by 2` does.
  bool ends_in_attention = false;  ///< So a clause after it could be the attention's.
  int open_slot = kNone;           ///< The slot of the operand that it ends in.
  bool is_enclosed = false;        ///< By parentheses, or by a comma after it.
  bool is_free = false;            ///< The sentence was read freely.
  bool says_items = false;         ///< It has words such as `elementwise` or `each entry`.
};

/// An operand that a sentence leaves out, as in `X minus its mean`.
struct Pronoun {
  const Expr* antecedent = nullptr;
};

/// Stands for words that could not be read; the fault is in `Program::faults`.
struct Unreadable {};

struct Expr {
  Span span;
  std::variant<Value, Name, ListLiteral, Interpolation, Application, const Type*, Pronoun,
               Unreadable>
      form;
  std::vector<const Expr*> operands{};  ///< One for each slot of a phrase; null if it is absent.
  int depth = 1;
  /// It holds a Pronoun whose antecedent must come from the phrase around it.
  bool lacks_subject = false;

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

/// The operand that a phrase is about, and that its pronouns stand for. It may be null.
const Expr* subject_of(const Expr& expr);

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
  std::vector<VariableId> variables;  ///< The variables that go out of scope at its end.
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
  /// False if nothing in the body can change the condition or leave the loop.
  bool can_end = true;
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

  /// Where it is last used and where it is changed, as indices of statements in the function's
  /// outermost block.
  size_t last_use = 0;
  std::vector<size_t> changed_by{};
};

/// Where a parameter's value comes from.
enum class Use : uint8_t {
  Words,  ///< Its own place in the sentence.
  List,   ///< The same, as several values or as one list.
  Flag,
  Subject,
  Itemwise,  ///< Whether the sentence says that it means each item.
  Selection,
  Axes,
  ReducedAxes,  ///< The result has a length of 1 on them, and then loses them.
  Axis,
  NewAxis,  ///< One of the result's, which has one more than the subject.
};

struct Parameter {
  VariableId variable;
  bool is_state;
  Use use = Use::Words;
  const Expr* otherwise = nullptr;  ///< Its default.
};

struct Function {
  std::string name;  ///< Its form, if it defines a phrase of several words.
  Span span;
  bool is_entry = false;  ///< It can be run by name, with no arguments.
  std::vector<Parameter> parameters{};
  const Type* result = nullptr;
  std::vector<VariableInfo> variables{};
  Block body{};

  /// Set only for the prelude's functions. It reads the parameters and the body, the first time
  /// that it is called.
  std::function<void()> read{};

  bool is_in_prelude() const { return static_cast<bool>(read); }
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
  std::filesystem::path stdlib;
  std::deque<frontend::Module> modules;  ///< The file itself, then all that it uses.
  std::deque<frontend::Expr> expressions;
  std::deque<frontend::Type> types;

  /// Names and phrases that could not be read. They are reported along with the faults that
  /// tracing the other sentences finds.
  std::vector<Diagnostic> faults;

  /// Whether the file at `path` is part of the standard library.
  bool is_in_library(const std::filesystem::path& path) const {
    return !stdlib.empty() &&
           path.lexically_normal().string().starts_with((stdlib / "").lexically_normal().string());
  }
};

}  // namespace logos
