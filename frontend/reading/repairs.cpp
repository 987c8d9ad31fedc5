#include "frontend/reading/repairs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "frontend/faults.h"
#include "frontend/reading/likeness.h"
#include "frontend/reading/prelude.h"
#include "frontend/tracing/rewording.h"

namespace logos::frontend {
namespace {

constexpr size_t kMostRepairs = 16;
constexpr size_t kLongestPhrase = 40;  // In words. The search is quadratic.
constexpr size_t kLongestCut = 8;
constexpr double kMostLoss = 0.7;  // Of all that the words say.

/// The text's words, with each bracket and comma as one more. A backspace marks a bracket that
/// touches the word before it.
Words pieces_of(const std::string& text) {
  Words pieces{""};
  for (const char mark : text) {
    const bool is_mark = mark == '(' || mark == ')' || mark == ',';
    const bool is_call = mark == '(' && !pieces.back().empty() && pieces.back() != "(";
    if (mark == ' ' || is_mark) pieces.emplace_back();
    if (mark != ' ') pieces.back() += is_call ? "\b(" : std::string(1, mark);
    if (is_mark) pieces.emplace_back();
  }
  std::erase(pieces, "");
  return pieces;
}

std::string text_of(const Words& pieces) {
  std::string text;
  for (const std::string& piece : pieces) {
    const bool touches = text.empty() || text.ends_with('(') || piece == ")" || piece == "," ||
                         piece.starts_with('\b');
    text += (touches ? "" : " ") + piece;
  }
  std::erase(text, '\b');
  return text;
}

Words replaced(Words pieces, size_t first, size_t count, const std::string& by) {
  const auto start = pieces.begin() + static_cast<ptrdiff_t>(first);
  const auto place = pieces.erase(start, start + static_cast<ptrdiff_t>(count));
  if (!by.empty()) pieces.insert(place, by);
  return pieces;
}

class Repairer {
 public:
  Repairer(Level level, const Scope& scope) : level_(level), scope_(scope), likeness_(scope) {}

  std::vector<std::string> repair(std::span<const Term> terms) && {
    const Words pieces = pieces_of(text_at(covering(terms.front().span, terms.back().span)));
    if (pieces.size() > kLongestPhrase) return {};
    for (const bool counts_from_zero : {has_a_period(terms), !has_a_period(terms)})
      consider(translated(terms, counts_from_zero));

    Words respelled = pieces;
    for (std::string& piece : respelled) {
      if (const std::string near = likeness_.respelled(piece); !near.empty()) {
        const bool starts_sentence = level_ == Level::Sentence && &piece == respelled.data();
        piece = starts_sentence ? static_cast<char>(std::toupper(near[0])) + near.substr(1) : near;
      }
    }
    consider(text_of(respelled));
    Words known = pieces;
    std::erase_if(known, [&](const std::string& piece) { return likeness_.is_unknown(piece); });
    consider(text_of(known));

    // The fewer informative words an offer drops, the likelier it is to be what was meant.
    std::multimap<double, std::string> others;
    add_edits(pieces, others);
    if (known != pieces) add_edits(known, others);
    for (const auto& [loss, text] : likeness_.rewordings(terms)) others.emplace(loss, text);
    add_cuts_of_glosses(pieces, others);
    double whole = 0;
    for (const std::string& piece : pieces) whole += likeness_.weight_of(piece).value_or(0);
    for (const auto& [loss, text] : others) {
      if (loss < std::max(whole * kMostLoss, 1.0)) consider(text);
    }
    return std::move(repairs_);
  }

 private:
  void consider(const std::string& text) {
    if (repairs_.size() < kMostRepairs && text.find_first_of(" ([") != std::string::npos &&
        tried_.insert(text).second && can_match(parse_terms(text), level_, scope_)) {
      repairs_.push_back(text);
    }
  }

  /// What follows a comma or stands in parentheses often only explains: `over time (axis 2)`.
  static void add_cuts_of_glosses(const Words& pieces, std::multimap<double, std::string>& edits) {
    constexpr double kForGloss = 0.9;
    for (size_t first = pieces.size() - 1; first > 0; --first) {
      const auto rest = std::span(pieces).subspan(first);
      const size_t count =
          rest[0] == "," ? rest.size() : std::ranges::find(rest, ")") - rest.begin() + 1;
      if ((rest[0] == "," || rest[0] == "(") && count <= rest.size())
        edits.emplace(kForGloss, text_of(replaced(pieces, first, count, "")));
    }
  }

  void add_edits(const Words& pieces, std::multimap<double, std::string>& edits) const {
    constexpr double kForAnyEdit = 0.3;
    for (size_t first = 0; first < pieces.size(); ++first) {
      double loss = kForAnyEdit;
      for (size_t end = first; end < pieces.size() && end < first + kLongestCut; ++end) {
        const std::optional<double> weight = likeness_.weight_of(pieces[end]);
        if (!weight || (end + 1 < pieces.size() && pieces[end + 1].starts_with('\b'))) break;
        loss += *weight;
        // A phrase can do without such a word, but then reads badly.
        if (end > first || (pieces[end] != "of" && pieces[end] != "between"))
          edits.emplace(loss, text_of(replaced(pieces, first, end + 1 - first, "")));
        for (const char* joint : {"of", "with", "and"}) {
          if (end < first + 2 && first > 0 && end + 1 < pieces.size())
            edits.emplace(loss + kForAnyEdit,
                          text_of(replaced(pieces, first, end + 1 - first, joint)));
        }
      }
    }
  }

  static bool has_a_period(std::span<const Term> terms) {
    return std::ranges::any_of(terms, [](const Term& term) {
      return term.text == "." || std::ranges::any_of(term.items, has_a_period);
    });
  }

  /// NumPy's, PyTorch's and MATLAB's calls as phrases: `np.sum(X, axis=0)`, `X.clamp(0, 1)`.
  std::string translated(std::span<const Term> terms, bool counts_from_zero) const {
    Words parts;
    for (size_t at = 0; at < terms.size(); ++at) {
      const Term& term = terms[at];
      const auto is_next = [&](std::string_view text) {
        return at + 1 < terms.size() && terms[at + 1].text == text &&
               touch(term.span, terms[at + 1].span);
      };
      const bool is_word = term.kind == Term::Kind::Word && !scope_.variables.contains(term.text);
      const bool is_method =
          at > 0 && terms[at - 1].text == "." && !parts.empty() && parts.back() == ".";
      if (is_method) parts.pop_back();
      if (is_word && is_next(".") && !is_method) {
        ++at;  // A library's name.
      } else if (is_method && term.text == "T" && !parts.empty()) {
        parts.back() = fmt::format("({} transposed)", parts.back());
      } else if (is_word && is_next("(")) {
        Words arguments;
        if (is_method && !parts.empty()) {
          arguments.push_back(parts.back());
          parts.pop_back();
        }
        for (const Terms& item : terms[++at].items)
          arguments.push_back(argument(item, counts_from_zero));
        parts.push_back(call_of(term.text, arguments, counts_from_zero));
      } else if (term.kind == Term::Kind::Parentheses) {
        Words items;
        for (const Terms& item : term.items) items.push_back(translated(item, counts_from_zero));
        parts.push_back(fmt::format("({})", fmt::join(items, ", ")));
      } else if (at > 0 && touch(terms[at - 1].span, term.span) && term.text != "." &&
                 !parts.empty()) {
        parts.back() += text_at(term.span);
      } else {
        parts.push_back(text_at(term.span));
      }
    }
    const bool is_one_call = parts.size() == 1 && terms.size() > 1 && parts[0].starts_with('(') &&
                             terms.back().kind == Term::Kind::Parentheses;
    return is_one_call ? parts[0].substr(1, parts[0].size() - 2) : text_of(parts);
  }

  /// Translates one argument of a call. A keyword argument becomes a clause, marked by a leading
  /// comma.
  std::string argument(const Terms& item, bool counts_from_zero) const {
    if (item.size() < 3 || item[1].text != "=") {
      const std::string text = translated(item, counts_from_zero);
      return text.find(' ') == std::string::npos || item.size() == 1 ? text : '(' + text + ')';
    }
    const std::string value = translated(std::span(item).subspan(2), counts_from_zero);
    const std::string& name = item[0].keyword;
    if (name == "axis" || name == "dim")
      return ",along axis " + (counts_from_zero ? with_numbers_from_one(value) : value);
    if (name.starts_with("keepdim")) return lowercase(value) == "true" ? ",keeping its axes" : ",";
    return fmt::format(",with {} {}", name, value);
  }

  std::string call_of(const std::string& name, const Words& arguments,
                      bool counts_from_zero) const {
    Words operands;
    std::string clauses;
    for (const std::string& given : arguments) {
      if (!given.starts_with(',')) operands.push_back(given);
      if (given.starts_with(',') && given.size() > 1) clauses += ' ' + given.substr(1);
    }
    Words wordings;
    const bool ends_in_number = operands.size() > 1 && operands.back().find_first_not_of(
                                                           "-.0123456789") == std::string::npos;
    if (ends_in_number && operands.size() == 2) {
      wordings.push_back(fmt::format(
          "the {} of {} along axis {}{}", name, operands[0],
          counts_from_zero ? with_numbers_from_one(operands[1]) : operands[1], clauses));
    }
    const std::string plain = fmt::format("the {} of {}", name, fmt::join(operands, " and "));
    if (!ends_in_number) wordings.push_back(plain + clauses);
    for (const auto& [loss, text] : likeness_.rewordings(parse_terms(plain)))
      wordings.push_back(text + clauses);
    for (const std::string& text : wordings) {
      if (can_match(parse_terms(text), Level::Choice, scope_)) return '(' + text + ')';
    }
    return fmt::format("{}({})", name, fmt::join(operands, ", "));
  }

  Level level_;
  const Scope& scope_;
  Likeness likeness_;
  std::vector<std::string> repairs_;
  std::set<std::string> tried_;
};

}  // namespace

std::vector<std::string> repairs_of(std::span<const Term> terms, Level level, const Scope& scope) {
  return Repairer(level, scope).repair(terms);
}

}  // namespace logos::frontend
