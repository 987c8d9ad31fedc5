#include "frontend/reading/loosening.h"

#include <algorithm>

#include "frontend/limits.h"

namespace logos::frontend {
namespace {

using enum Term::Kind;

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

Term term_at(const Span& span, const std::string& text) {
  return {is_digits(text) ? Number : Word, span, text, text};
}

Term enclosed(Terms terms) {
  Term term{Parentheses, covering(terms.front().span, terms.back().span), "("};
  term.items.push_back(std::move(terms));
  return term;
}

class Loosener {
 public:
  Loosener(const Scope& scope, const std::function<bool(const Term&)>& is_name)
      : scope_(scope), is_name_(is_name) {}

  Terms loosen(std::span<const Term> rest) const {
    Terms out;
    for (; !rest.empty(); rest = rest.subspan(1)) {
      const Term& term = rest[0];
      check_stack(term.span);
      const bool touches_last = !out.empty() && touch(out.back().span, term.span);
      const Term* next = rest.size() > 1 && touch(term.span, rest[1].span) ? &rest[1] : nullptr;
      if (touches_last && next != nullptr && is_hyphen(out.back(), term, *next)) continue;
      if (next != nullptr && add_pair(term, *next, out)) {
        rest = rest.subspan(1);
      } else if (is_word(term) && (next == nullptr || scope_.function_named(term) == nullptr)) {
        add_words(term, out);
      } else {
        for (Terms& item : out.emplace_back(term).items) item = loosen(item);
      }
    }
    return out;
  }

 private:
  bool is_word(const Term& term) const { return term.kind == Word && !is_name_(term); }

  bool is_hyphen(const Term& left, const Term& mark, const Term& right) const {
    if (mark.text != "-") return false;
    if (is_word(left)) return is_word(right) || right.kind == Number;
    return (left.kind == Number && is_word(right)) || right.keyword == "th";
  }

  static void add_words(const Term& term, Terms& out) {
    if (term.text.find_first_not_of('_') == std::string::npos ||
        term.text.find('_') == std::string::npos) {
      return out.push_back(term);
    }
    for (size_t start = 0, end = 0; start < term.text.size(); start = end + 1) {
      end = std::min(term.text.find('_', start), term.text.size());
      if (end > start) out.push_back(term_at(term.span, term.keyword.substr(start, end - start)));
    }
  }

  /// For two terms that no space parts. False if they mean nothing together.
  bool add_pair(const Term& first, const Term& second, Terms& out) const {
    const Span span = covering(first.span, second.span);
    const std::string& ending = second.keyword;
    if (first.kind == Number && is_word(second)) {
      if (ending == "st" || ending == "nd" || ending == "rd" || ending == "th" || ending == "d") {
        out.push_back(term_at(span, first.text + (ending == "d" ? "d" : "th")));
        return true;
      }
      if (!ending.starts_with('x') || ending.find_first_not_of("x0123456789") != std::string::npos)
        return false;
      std::string lengths = first.text;
      for (const char mark : ending) lengths += mark == 'x' ? "_by_" : std::string(1, mark);
      add_words({Word, span, lengths, lengths}, out);
      return true;
    }
    if (first.text == "." && second.kind == Number && is_digits(second.text)) {
      out.push_back({Number, span, "0." + second.text, "0." + second.text});
      return true;
    }
    if (first.text == "." && (ending == "*" || ending == "/" || ending == "^")) {
      out.push_back({Operator, span, '.' + ending, '.' + ending});
      return true;
    }
    if (first.text == "." && second.text == "T") {
      out.push_back(term_at(span, "transposed"));
      return true;
    }
    if (first.text == "'" && ending == "s" && !out.empty()) {
      // In `each row's sum` the noun serves as an adjective.
      if (!is_word(out.back())) out.push_back(term_at(span, "'s"));
      return true;
    }
    return is_word(first) && second.kind == Parentheses && add_call(first, second, out);
  }

  /// A plain number among the arguments, or `axis=1`, is left alone. Only its author knows whether
  /// it is an axis, and whether that counts from 0.
  bool add_call(const Term& name, const Term& arguments, Terms& out) const {
    const Phrase* function = scope_.function_named(name);
    if (arguments.items.size() < 2 ||
        (function != nullptr && function->slots.size() == arguments.items.size())) {
      return false;
    }
    Terms call;
    add_words(name, call);
    for (const Terms& item : arguments.items) {
      const Span& span = item[0].span;
      const bool is_named = item.size() > 2 && item[1].text == "=";
      const bool is_axis = item[0].keyword == "axis" || item[0].keyword == "dim";
      if (item.back().kind == Number && item.size() <= 2) return false;
      if (is_named && is_axis && item[2].text != "-") return false;
      const bool is_first = &item == arguments.items.data();
      call.push_back(term_at(span, is_first ? "of" : is_named ? "with" : "and"));
      const Terms words = loosen(item);
      if (is_named) {
        call.insert(call.end(), words.begin(), words.end());
      } else {
        call.push_back(enclosed(words));
      }
    }
    out.push_back(enclosed(std::move(call)));
    out.back().span = covering(name.span, arguments.span);
    return true;
  }

  const Scope& scope_;
  const std::function<bool(const Term&)>& is_name_;
};

}  // namespace

Terms loosened(std::span<const Term> terms, const Scope& scope,
               const std::function<bool(const Term&)>& is_name) {
  return Loosener(scope, is_name).loosen(terms);
}

}  // namespace logos::frontend
