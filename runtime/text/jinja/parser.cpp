// Jinja's grammar, by recursive descent.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/lexer.h"
#include "runtime/text/jinja/syntax.h"

namespace logos::jinja {
namespace {

/// The symbols of each level of precedence, loosest first. `not` and comparisons come after `and`.
constexpr auto kLevels =
    std::to_array<std::string_view>({"or", "and", "+ -", "~", "* / // %", "**"});
constexpr size_t kSumLevel = 2;

/// The tokens, and the grammar of expressions.
class ExpressionParser {
 protected:
  explicit ExpressionParser(std::string_view source) : tokens_(tokens_of(source)) {}

  /// One more level of recursion, for as long as it lives.
  struct Nested {
    explicit Nested(ExpressionParser& parser) : nesting(parser.nesting_) {
      if (++nesting <= kMostNesting) return;
      throw parser.fault(fmt::format("tags and brackets are nested over {} deep", kMostNesting));
    }
    ~Nested() { --nesting; }
    int& nesting;
  };

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }
  const Token& next() { return tokens_[std::min(at_++, tokens_.size() - 1)]; }
  bool is(TokenKind kind) const { return peek().kind == kind; }

  /// `words` are names or symbols, with spaces between them.
  bool is(std::string_view words, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    const bool is_word = token.kind == TokenKind::Name || token.kind == TokenKind::Symbol;
    return is_word && is_among(token.text, words);
  }

  bool take(std::string_view word) {
    if (!is(word)) return false;
    next();
    return true;
  }

  Fault fault(const std::string& message) const { return Fault(message, peek().line); }

  Fault expected(std::string_view what) const {
    const std::string found = is(TokenKind::End)      ? "the end of the template"
                              : is(TokenKind::String) ? "a string"
                                                      : fmt::format("`{}`", peek().text);
    return fault(fmt::format("expected {}, but found {}", what, found));
  }

  void expect(std::string_view word) {
    if (!take(word)) throw expected(fmt::format("`{}`", word));
  }

  const std::string& expect(TokenKind kind, std::string_view what) {
    if (!is(kind)) throw expected(what);
    return next().text;
  }

  /// A chain such as `a + b + c` grows without recursion here, but is walked with it.
  void add_operand(Expression& parent, Expression operand) const {
    constexpr int kHighest = kMostDepth - kMostNesting;
    parent.height = std::max(parent.height, operand.height + 1);
    if (parent.height > kHighest) {
      throw fault(fmt::format("an expression chains more than {} operations", kHighest));
    }
    parent.operands.push_back(std::move(operand));
  }

  Expression leaf(Expression::Form form, std::string text = "") const {
    return {form, tokens_[std::clamp<size_t>(at_, 1, tokens_.size()) - 1].line, std::move(text)};
  }

  Expression around(Expression operand, Expression::Form form, std::string text = "") const {
    Expression result = leaf(form, std::move(text));
    add_operand(result, std::move(operand));
    return result;
  }

  Expression name() { return leaf(Expression::Name, expect(TokenKind::Name, "a name")); }

  Expression expression() {
    const Nested nested(*this);
    Expression value = binary(0);
    while (take("if")) {
      value = around(std::move(value), Expression::Conditional);
      add_operand(value, binary(0));
      if (take("else")) add_operand(value, expression());
    }
    return value;
  }

  /// One item, or a tuple if there is a comma. `item` reads one.
  Expression items(const std::function<Expression()>& item, std::string_view ends = ")") {
    Expression first = item();
    if (!is(",")) return first;
    Expression tuple = around(std::move(first), Expression::Tuple);
    while (take(",") && !is(ends) && !is(TokenKind::TagEnd) && !is(TokenKind::PrintEnd)) {
      add_operand(tuple, item());
    }
    return tuple;
  }

  Expression expressions() {
    return items([&] { return expression(); });
  }

  /// Up to and with `close`. A comma may follow the last.
  void separated(std::string_view close, const std::function<void()>& item) {
    while (!take(close)) {
      item();
      if (!is(close)) expect(",");
    }
  }

  Expression binary(size_t level) {
    const auto operand = [&] {
      if (level + 1 == kSumLevel) return negation();
      return level + 1 == kLevels.size() ? filtered(unary()) : binary(level + 1);
    };
    Expression value = operand();
    while (is(kLevels[level])) {
      value = around(std::move(value), Expression::Binary, next().text);
      add_operand(value, operand());
    }
    return value;
  }

  Expression filter(Expression value) {
    value = around(std::move(value), Expression::Filter, expect(TokenKind::Name, "a filter"));
    if (take("(")) add_arguments(value);
    return value;
  }

  Expression primary() {
    if (is(TokenKind::Integer) || is(TokenKind::Float)) return number();
    if (is("true True false False none None")) {
      const std::string& word = next().text;
      Expression constant = leaf(Expression::Constant);
      if (!is_among(word, "none None")) constant.constant = is_among(word, "true True");
      return constant;
    }
    if (is(TokenKind::Name)) return name();
    if (is(TokenKind::String)) {
      Expression string = leaf(Expression::String, next().text);
      while (is(TokenKind::String)) string.text += next().text;
      return string;
    }
    if (take("(")) {
      Expression value = is(")") ? leaf(Expression::Tuple) : expressions();
      expect(")");
      return value;
    }
    if (take("[")) {
      Expression list = leaf(Expression::List);
      separated("]", [&] { add_operand(list, expression()); });
      return list;
    }
    if (!take("{")) throw expected("a value");
    Expression dict = leaf(Expression::Dict);
    separated("}", [&] {
      add_operand(dict, expression());
      expect(":");
      add_operand(dict, expression());
    });
    return dict;
  }

 private:
  Expression number() {
    const Token& token = next();
    Expression constant = leaf(Expression::Constant);
    if (token.kind == TokenKind::Float) {
      constant.constant = std::strtod(token.text.c_str(), nullptr);
      return constant;
    }
    if (token.text.size() > 36) throw unsupported("integers of more than 36 digits", token.line);
    Integer whole = 0;
    for (const char digit : token.text) whole = whole * 10 + (digit - '0');
    constant.constant = whole;
    return constant;
  }

  Expression negation() {
    if (take("not")) {
      const Nested nested(*this);
      return around(negation(), Expression::Unary, "not");
    }
    Expression value = binary(kSumLevel);
    for (bool is_first = true; is("== != < <= > >= in") || (is("not") && is("in", 1));
         is_first = false) {
      if (is_first) value = around(std::move(value), Expression::Comparison);
      std::string symbol = take("not") ? "not " : "";
      symbol += next().text;
      add_operand(value, around(binary(kSumLevel), Expression::Labelled, symbol));
    }
    return value;
  }

  Expression unary() {
    if (!is("- +")) return postfix(primary());
    const Nested nested(*this);
    const std::string& sign = next().text;
    return around(unary(), Expression::Unary, sign);
  }

  Expression postfix(Expression value) {
    while (is(". [ (")) {
      if (take("(")) {
        value = call(std::move(value));
      } else if (take("[")) {
        value = subscript(std::move(value));
      } else if (next(); is(TokenKind::Integer)) {
        value = around(std::move(value), Expression::Item);
        add_operand(value, number());
      } else {
        value = around(std::move(value), Expression::Attribute, expect(TokenKind::Name, "a name"));
      }
    }
    return value;
  }

  Expression subscript(Expression value) {
    const auto bound = [&] { return is(": ]") ? leaf(Expression::Constant) : expression(); };
    value = around(std::move(value), Expression::Item);
    if (is("]")) throw expected("a value");
    add_operand(value, bound());
    if (take(":")) {
      value.form = Expression::Slice;
      add_operand(value, bound());
      add_operand(value, take(":") ? bound() : leaf(Expression::Constant));
    }
    expect("]");
    return value;
  }

  Expression call(Expression function) {
    function = around(std::move(function), Expression::Call);
    add_arguments(function);
    return function;
  }

  void add_arguments(Expression& call) {
    separated(")", [&] {
      std::string label;
      if (is("* **")) {
        label = next().text;
      } else if (is(TokenKind::Name) && is("=", 1)) {
        label = next().text;
        next();
      } else if (call.operands.back().form == Expression::Labelled) {
        throw fault("an argument with no name follows one with a name");
      }
      add_operand(call,
                  label.empty() ? expression() : around(expression(), Expression::Labelled, label));
    });
  }

  Expression filtered(Expression value) {
    while (is("| is (")) {
      if (take("|")) {
        value = filter(std::move(value));
      } else {
        value = next().text == "is" ? test(std::move(value)) : call(std::move(value));
      }
    }
    return value;
  }

  Expression test(Expression value) {
    const bool is_negated = take("not");
    value = around(std::move(value), Expression::Test, expect(TokenKind::Name, "a test"));
    if (is("is")) throw fault("a test cannot follow a test");
    if (take("(")) {
      add_arguments(value);
    } else if (is("[ {") || is(TokenKind::String) || is(TokenKind::Integer) ||
               is(TokenKind::Float) || (is(TokenKind::Name) && !is("else or and"))) {
      add_operand(value, postfix(primary()));
    }
    return is_negated ? around(std::move(value), Expression::Unary, "not") : std::move(value);
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
};

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(source) {}

  /// Stops before the word of a tag among `ends` or, if there are none, at the template's end.
  Block block(std::string_view ends) {
    const Nested nested(*this);
    Block result;
    while (!is(TokenKind::End)) {
      const Token& start = next();
      if (start.kind == TokenKind::TagStart && is(ends)) return result;
      Statement& statement = result.statements.emplace_back(Statement{.line = start.line});
      if (start.kind == TokenKind::Data) {
        statement.expressions.push_back(leaf(Expression::String, start.text));
      } else if (start.kind == TokenKind::PrintStart) {
        statement.expressions.push_back(expressions());
        expect(TokenKind::PrintEnd, "`}}`");
      } else {
        read_tag(statement);
        expect(TokenKind::TagEnd, "`%}`");
      }
    }
    if (!ends.empty()) throw expected(fmt::format("`{}`", ends.substr(ends.rfind(' ') + 1)));
    return result;
  }

 private:
  /// Gives the word of the tag that ended it.
  const std::string& add_body(Statement& statement, std::string_view ends) {
    take(":");
    expect(TokenKind::TagEnd, "`%}`");
    statement.blocks.push_back(block(ends));
    return next().text;
  }

  /// `break` cannot leave a function's body.
  void add_function_body(Statement& statement, std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    add_body(statement, end);
    is_in_loop_ = was_in_loop;
  }

  void check_target(const Expression& target) const {
    if (target.form == Expression::Name || target.form == Expression::Attribute) return;
    if (target.form != Expression::Tuple) throw fault("only a name can be given a value");
    for (const Expression& each : target.operands) check_target(each);
  }

  Expression target(bool may_be_attribute = false) {
    const auto item = [&] {
      if (!may_be_attribute || !is(TokenKind::Name) || !is(".", 1)) return primary();
      Expression holder = name();
      next();
      return around(std::move(holder), Expression::Attribute, expect(TokenKind::Name, "a name"));
    };
    Expression result = items(item);
    check_target(result);
    return result;
  }

  Expression condition(std::string_view ends = ")") {
    return items([&] { return binary(0); }, ends);
  }

  Expression with_filters(Expression value) {
    while (take("|")) value = filter(std::move(value));
    return value;
  }

  void read_parameters(Statement& statement) {
    expect("(");
    separated(")", [&] {
      Expression parameter = name();
      if (take("=")) {
        parameter = around(expression(), Expression::Labelled, parameter.text);
      } else if (!statement.parameters.empty() && !statement.parameters.back().operands.empty()) {
        throw fault("a parameter with no default follows one with a default");
      }
      statement.parameters.push_back(std::move(parameter));
    });
  }

  void read_if(Statement& statement) {
    statement.form = Statement::If;
    std::string_view word = "elif";
    while (word == "elif") {
      statement.expressions.push_back(condition());
      word = add_body(statement, "elif else endif");
    }
    if (word == "else") add_body(statement, "endif");
  }

  void read_for(Statement& statement) {
    statement.form = Statement::For;
    statement.expressions.push_back(target());
    expect("in");
    statement.expressions.push_back(condition());
    if (take("if")) statement.expressions.push_back(expression());
    statement.is_recursive = take("recursive");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    const bool has_else = add_body(statement, "else endfor") == "else";
    is_in_loop_ = was_in_loop && !statement.is_recursive;
    if (has_else) add_body(statement, "endfor");
    is_in_loop_ = was_in_loop;
  }

  void read_set(Statement& statement) {
    statement.form = Statement::Set;
    statement.expressions.push_back(target(/*may_be_attribute=*/true));
    if (take("=")) return statement.expressions.push_back(expressions());
    statement.expressions.push_back(with_filters(leaf(Expression::Captured)));
    add_body(statement, "endset");
  }

  void read_with(Statement& statement) {
    statement.form = Statement::With;
    while (!is(TokenKind::TagEnd)) {
      if (!statement.expressions.empty()) expect(",");
      statement.expressions.push_back(target());
      expect("=");
      statement.expressions.push_back(expression());
    }
    add_body(statement, "endwith");
  }

  void read_tag(Statement& statement) {
    if (take("if")) return read_if(statement);
    if (take("for")) return read_for(statement);
    if (take("set")) return read_set(statement);
    if (take("with")) return read_with(statement);
    if (take("macro")) {
      statement.form = Statement::Macro;
      statement.expressions.push_back(name());
      read_parameters(statement);
      add_function_body(statement, "endmacro");
    } else if (take("call")) {
      statement.form = Statement::CallBlock;
      if (is("(")) read_parameters(statement);
      statement.expressions.push_back(expression());
      if (statement.expressions[0].form != Expression::Call) throw expected("a call");
      add_function_body(statement, "endcall");
    } else if (take("filter")) {
      statement.expressions.push_back(with_filters(filter(leaf(Expression::Captured))));
      add_body(statement, "endfilter");
    } else if (take("generation")) {
      statement.expressions.push_back(leaf(Expression::Captured));
      add_function_body(statement, "endgeneration");
    } else if (is("break continue")) {
      if (!is_in_loop_) throw fault(fmt::format("`{}` is not in a loop", peek().text));
      statement.form = next().text == "break" ? Statement::Break : Statement::Continue;
    } else if (is("include import from extends block autoescape print")) {
      throw unsupported(fmt::format("the tag `{}`", peek().text), peek().line);
    } else {
      throw expected("a tag that can stand here");
    }
  }

  bool is_in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) { return Parser(source).block(""); }

}  // namespace logos::jinja
