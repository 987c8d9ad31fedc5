#include "frontend/syntax/layout.h"

#include <algorithm>
#include <array>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/syntax/tree.h"
#include "grammar/LogosParser.h"
#include "ir/unicode.h"

namespace logos::frontend {
namespace {

using antlr4::Token;
using Type = grammar::LogosParser;

constexpr int kTabWidth = 4;

bool governs_block(const Token& token) {
  const size_t type = token.getType();
  return type == Type::IF || type == Type::OTHERWISE || type == Type::WHILE || type == Type::REPEAT;
}

bool starts_sentences(const Token& token) {
  constexpr auto kVerbs =
      std::to_array<std::string_view>({"let", "set", "show", "return", "break", "increase",
                                       "decrease", "push", "pop", "assert", "call", "output"});
  return governs_block(token) || std::ranges::count(kVerbs, lowercase(token.getText())) != 0;
}

class Layout {
 public:
  Layout(Tokens tokens, std::shared_ptr<const Source> source, std::vector<Diagnostic>& faults)
      : input_(std::move(tokens)), source_(std::move(source)), faults_(faults) {}

  Tokens run(bool has_heading) {
    if (has_heading) copy_sentence(/*is_heading=*/true);
    if (!at_end()) copy_block(0);
    while (!at_end()) {
      report(Fault::BadIndent, next(), indent_of(next()), outermost_indent_);
      copy_block(0);
    }
    return std::move(output_);
  }

 private:
  bool at_end() const { return position_ == input_.size(); }
  const Token& next() const { return *input_[position_]; }
  bool starts_line() const { return last_ == nullptr || next().getLine() != last_->getLine(); }

  void take() {
    last_ = input_[position_].get();
    output_.push_back(std::move(input_[position_++]));
  }

  void mark(size_t type) {
    auto token = std::make_unique<antlr4::CommonToken>(type, "");
    token->setLine(last_->getLine());
    token->setCharPositionInLine(last_->getCharPositionInLine());
    output_.push_back(std::move(token));
  }

  template <class... Arguments>
  void report(Fault fault, const Token& token, const Arguments&... arguments) {
    faults_.push_back(diagnose(fault, span_of(token, source_), arguments...));
  }

  int indent_of(const Token& token) const {
    int indent = 0;
    for (std::string_view rest = source_->lines[token.getLine() - 1]; !rest.empty();) {
      const auto [code_point, bytes] = unicode::first_character(rest);
      if (code_point != '\t' && unicode::plain(code_point) != ' ') break;
      indent += code_point == '\t' ? kTabWidth : unicode::width(code_point);
      rest.remove_prefix(bytes);
    }
    return indent;
  }

  /// The sentences at the next token's indentation.
  void copy_block(int depth) {
    const int indent = indent_of(next());
    if (depth == 0) outermost_indent_ = indent;
    int previous = indent;
    while (!at_end() && indent_of(next()) >= indent) {
      const int found = indent_of(next());
      if (found != indent && found != previous) report(Fault::BadIndent, next(), found, indent);
      previous = found;
      copy_statement(depth);
    }
  }

  void copy_statement(int depth) {
    const int indent = indent_of(next());
    if (depth > limit::kNesting) {
      fail(Fault::PastLimit, span_of(next(), source_), limit::kNesting, "nested blocks");
    }
    if (!copy_sentence(/*is_heading=*/false)) return;
    mark(Type::INDENT);
    if (!at_end() && !starts_line()) {
      while (!at_end() && !starts_line()) copy_statement(depth + 1);
    } else if (!at_end() && indent_of(next()) > indent) {
      copy_block(depth + 1);
    } else if (last_->getType() == Type::COLON) {
      report(Fault::EmptyBlock, *last_);
    }
    mark(Type::DEDENT);
  }

  /// Whether the next token, the first on its line, goes on with the sentence that `first` began.
  bool continues(const Token& first, bool is_heading) const {
    const bool wants_colon = is_heading || governs_block(first);
    const int deeper_by = indent_of(next()) - (is_heading ? 0 : indent_of(first));
    if (!starts_sentences(next())) return deeper_by >= 0 || !open_.empty();
    return deeper_by > 0 && !wants_colon;
  }

  /// Copies up to a period or a colon, and says whether a block follows.
  bool copy_sentence(bool is_heading) {
    const Token& first = next();
    const bool wants_colon = is_heading || governs_block(first);
    const size_t faults_before = faults_.size();
    do {
      take();
      check_token();
      if (last_->getType() == Type::PERIOD && ends_sentence()) break;
      const bool ends_line = at_end() || starts_line();
      if (last_->getType() == Type::COLON && open_.empty() && (wants_colon || ends_line)) {
        return true;
      }
    } while (!at_end() && (!starts_line() || continues(first, is_heading)));

    if (faults_.size() == faults_before) report_unfinished(first, wants_colon);
    open_.clear();
    return wants_colon;
  }

  /// Of the period just taken. In `np.sum`, `X.T`, `.*` and `.5` it is a mark like any other.
  bool ends_sentence() {
    if (at_end() || starts_sentences(next()) ||
        !touch(span_of(*last_, source_), span_of(next(), source_))) {
      return true;
    }
    dynamic_cast<antlr4::WritableToken&>(*output_.back()).setType(Type::STRAY);
    return false;
  }

  void report_unfinished(const Token& first, bool wants_colon) {
    if (!open_.empty()) {
      const Token& bracket = *open_.back();
      report(Fault::UnmatchedBracket, bracket, bracket.getText(),
             bracket.getType() == Type::OPEN ? ")" : "]");
    } else if (wants_colon) {
      report(Fault::MissingColon, *last_, first.getText());
    } else if (last_->getType() != Type::PERIOD) {
      faults_.push_back(diagnose(Fault::MissingPeriod, end_of(span_of(*last_, source_))));
    }
  }

  void check_token() {
    const size_t type = last_->getType();
    if (type == Type::UNCLOSED_TEXT) report(Fault::UnclosedText, *last_);
    if (type == Type::OPEN || type == Type::OPEN_LIST) open_.push_back(last_);
    if (open_.size() > limit::kNesting) {
      fail(Fault::PastLimit, span_of(*last_, source_), limit::kNesting, "nested brackets");
    }
    if (type != Type::CLOSE && type != Type::CLOSE_LIST) return;
    const size_t partner = type == Type::CLOSE ? Type::OPEN : Type::OPEN_LIST;
    if (open_.empty() || open_.back()->getType() != partner) {
      report(Fault::UnmatchedBracket, *last_, last_->getText(), type == Type::CLOSE ? "(" : "[");
    }
    if (!open_.empty()) open_.pop_back();
  }

  Tokens input_;
  std::shared_ptr<const Source> source_;
  std::vector<Diagnostic>& faults_;
  Tokens output_;
  size_t position_ = 0;
  const Token* last_ = nullptr;
  std::vector<const Token*> open_;
  int outermost_indent_ = 0;
};

}  // namespace

Span span_of(const Token& token, const std::shared_ptr<const Source>& source) {
  const auto line = static_cast<int>(token.getLine());
  const auto column = static_cast<int>(token.getCharPositionInLine()) + 1;
  const auto length = static_cast<int>(token.getStopIndex() + 1 - token.getStartIndex());
  return {source, line, column, line, column + length};
}

Tokens lay_out(Tokens tokens, bool has_heading, const std::shared_ptr<const Source>& source,
               std::vector<Diagnostic>& faults) {
  return Layout(std::move(tokens), source, faults).run(has_heading);
}

}  // namespace logos::frontend
