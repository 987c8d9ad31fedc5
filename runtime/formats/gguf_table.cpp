#include "runtime/formats/gguf_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>

#include "runtime/system/files.h"

namespace logos::gguf {
namespace {

constexpr int kDeepestUse = 8;

/// The binary operators, from the loosest to the tightest.
const std::vector<std::vector<std::string_view>> kOperators{
    {"or"}, {"and"}, {"==", "!=", ">=", "<", ">"}, {"??"}, {"+", "-"}, {"*", "/", "%"}};
constexpr size_t kComparisons = 2;

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.';
}

Term call(std::string_view name, std::vector<Term> operands) {
  return {.kind = Term::Kind::Call, .name = std::string(name), .operands = std::move(operands)};
}

class RuleParser {
 public:
  RuleParser(std::string_view text, std::string place) : rest_(text), place_(std::move(place)) {}

  bool accept(std::string_view word) {
    if (peek() != word) return false;
    next();
    return true;
  }

  std::string_view next() {
    const std::string_view word = peek();
    if (word.empty()) throw error("the rule ends too soon");
    rest_.remove_prefix(word.size());
    return word;
  }

  Rule rule() {
    using enum Rule::Kind;
    Rule rule{.place = place_};
    if (accept("ignore")) {
      rule.kind = Ignore;
      while (!peek().empty()) rule.term.operands.push_back(operand());
    } else if (const bool drops = accept("drop"); drops || accept("refuse")) {
      rule.kind = drops ? Drop : Refuse;
      rule.subject = unquoted(next());
      expect("if");
      rule.term = term();
    } else if (accept("move")) {
      rule.kind = peek().starts_with('`') ? MoveWeights : Move;
      rule.subject = unquoted(next());
      expect("to");
      rule.term = operand();
    } else {
      if (accept("let")) rule.kind = Let;
      if (peek().starts_with('`')) rule.kind = Weight;
      rule.subject = unquoted(next());
      if (accept("[N]")) rule.kind = SetEachLayer;
      expect("=");
      rule.term = term();
    }
    if (!peek().empty()) throw error(fmt::format("{:?} is out of place", peek()));
    return rule;
  }

 private:
  Error error(std::string_view fault) const { return Error(fmt::format("{}: {}", place_, fault)); }

  /// Empty at the end of the rule.
  std::string_view peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (rest_.empty()) return {};
    if (rest_[0] == '"' || rest_[0] == '`') {
      const size_t end = rest_.find(rest_[0], 1);
      if (end == std::string_view::npos) throw error("a quotation is not closed");
      return rest_.substr(0, end + 1);
    }
    for (const std::string_view symbol : {"[N]", "==", "!=", ">=", "??"}) {
      if (rest_.starts_with(symbol)) return symbol;
    }
    const auto length = std::ranges::find_if_not(rest_, is_in_word) - rest_.begin();
    return rest_.substr(0, std::max<size_t>(length, 1));
  }

  void expect(std::string_view word) {
    if (!accept(word)) throw error(fmt::format("{:?} is missing", word));
  }

  static std::string unquoted(std::string_view word) {
    const bool is_quoted = word[0] == '"' || word[0] == '`';
    return std::string(is_quoted ? word.substr(1, word.size() - 2) : word);
  }

  Term term() {
    Term value = binary(0);
    if (!accept("if")) return value;
    Term choice = call("if", {binary(0), std::move(value)});
    if (accept("else")) choice.operands.push_back(term());
    return choice;
  }

  Term binary(size_t level) {
    if (level == kOperators.size()) return operand();
    if (level == kComparisons && accept("not")) return call("not", {binary(level)});
    Term left = binary(level + 1);
    while (std::ranges::count(kOperators[level], peek()) != 0) {
      const std::string_view name = next();
      left = call(name, {std::move(left), binary(level + 1)});
    }
    return left;
  }

  Term operand() {
    if (accept("(")) {
      Term inner = term();
      expect(")");
      return inner;
    }
    const std::string word(next());
    if (word[0] == '`') return {Term::Kind::Tensor, unquoted(word)};
    if (word[0] == '"') return {.literal = {unquoted(word)}};
    if (word == "true" || word == "false") return {.literal = {word == "true"}};
    if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) {
      if (word.find('.') != std::string::npos)
        return {.literal = {std::strtod(word.c_str(), nullptr)}};
      return {.literal = {int64_t{std::strtoll(word.c_str(), nullptr, 10)}}};
    }
    if (!is_in_word(word[0])) throw error(fmt::format("{:?} is out of place", word));
    if (!accept("(")) return {Term::Kind::Name, word};
    Term result = call(word, {term()});
    while (accept(",")) result.operands.push_back(term());
    expect(")");
    return result;
  }

  std::string_view rest_;
  std::string place_;
};

void add_rules(const std::filesystem::path& path, int depth, std::vector<Rule>& rules) {
  if (depth > kDeepestUse) throw file_error(path, "is used by a table that it uses");
  // An indented line continues the rule above it.
  std::vector<std::pair<std::string, int>> texts;
  std::istringstream lines(read_file(path));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.empty() || line[0] == '#') continue;
    if (line[0] != ' ' || texts.empty()) texts.emplace_back("", number);
    texts.back().first += line;
  }
  for (const auto& [text, first_line] : texts) {
    RuleParser parser(text, fmt::format("{}:{}", path.string(), first_line));
    if (parser.accept("use")) {
      const std::string_view quoted = parser.next();
      const std::string file = fmt::format("{}.txt", quoted.substr(1, quoted.size() - 2));
      add_rules(path.parent_path() / file, depth + 1, rules);
    } else {
      rules.push_back(parser.rule());
    }
  }
}

}  // namespace

std::vector<Rule> read_table(const std::filesystem::path& path) {
  std::vector<Rule> rules;
  add_rules(path, 0, rules);
  return rules;
}

}  // namespace logos::gguf
