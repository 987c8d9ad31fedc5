// The text of the program that is being printed. It hands out unique names, and formats literals,
// operators and lines.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace logos::printing {

/// Precedence, loosest first. A phrase made of words is always parenthesized when it is an operand.
enum class Binding : uint8_t { Phrase, Choice, Comparison, Sum, Product, Sign, Atom };

/// A printed expression.
struct Words {
  std::string text{};
  Binding binding = Binding::Phrase;
  Kind kind = Kind::Real;

  /// The text, in parentheses if it binds more loosely than `least`.
  std::string at(Binding least) const { return binding < least ? '(' + text + ')' : text; }
  std::string atom() const { return at(Binding::Atom); }
};

/// What follows `tensor` in a declaration. Real is the default, and needs no words.
inline std::string_view kind_clause(Kind kind) { return kind == Kind::Int ? " of Int" : ""; }

Words integer(int64_t value);

/// Converts an Int expression to a Real. A Real one is returned unchanged.
Words as_real(const Words& words);

/// A text literal that gives exactly `text`, so that no part of it is read as code.
std::string text_literal(std::string_view text, const Span& span);

[[noreturn]] void refuse(const Span& span, std::string_view reason);

class Page {
 public:
  /// Whether `Let` can declare it.
  static bool is_name(const std::string& name);

  /// Whether a variable of this name could be taken for a word of the sentences around it.
  static bool is_keyword(const std::string& name);

  /// A legal name like `wanted` that nothing else has.
  std::string new_name(const std::string& wanted);
  void reserve(const std::string& name) { taken_.insert(name); }
  bool is_taken(const std::string& name) const { return taken_.contains(name); }
  bool has_keyword_as_name() const;

  /// Prints a Real exactly. Infinity and NaN have no literal, so they become named constants.
  Words real(double value);

  /// Prints an elementwise op. At least one operand must be a tensor or a formula's variable.
  Words pointwise(Pointwise function, Kind kind, std::vector<Words> operands);

  /// Converts a tensor with one item to a tensor with no axes.
  Words single(const Words& tensor);

  /// Appends a sentence, and adds its period. `remark` becomes a comment and is not escaped, so it
  /// must hold no text from the user except names.
  void sentence(const std::string& words, const std::string& remark = "");
  void blank_line();
  void define(const std::string& heading, const std::vector<std::string>& sentences);

  std::string text() const;

 private:
  /// A call of a function of X that the page defines once.
  std::string call(const std::string& function, const std::string& body, const Words& x);

  std::set<std::string> taken_;
  std::map<std::string, int> last_suffix_;
  std::map<std::string, std::string> defined_;
  std::string definitions_;
  std::string constants_;
  std::string main_;
};

}  // namespace logos::printing
