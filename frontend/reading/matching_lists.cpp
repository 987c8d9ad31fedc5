// The slots that take lists: shapes, places, axes and indices.
#include <algorithm>

#include "frontend/reading/matching.h"

namespace logos::frontend {

using Takes = Slot::Takes;

/// Where `word` ends if it is at `position`, and otherwise `position`.
size_t Matcher::past(size_t position, std::string_view word) const {
  const Sense* sense = sense_at(position, word);
  return sense != nullptr ? sense->end : position + (is_at(position, word) ? 1 : 0);
}

/// `tokens`, `axis 2`, `2`, `the last axis`, `the channel axis`.
std::vector<Matcher::Items> Matcher::axes_at(size_t position) {
  const auto past_noun = [&](size_t at) { return std::max(past(at, "axis"), past(at, "axes")); };
  const size_t start = past(position, "the");
  std::vector<Items> found;
  Readings places = ordinals(start);
  if (!is_free() && start > position && (is_at(start, "first") || is_at(start, "last"))) {
    const int64_t place = is_at(start, "last") ? -1 : 1;
    places.push_back({make({span_of(position, start + 1), Value(place)}), start + 1});
  }
  for (const Reading& place : places) {
    // `the last two axes`.
    const auto* end = std::get_if<int64_t>(place.expr->as<Value>());
    for (const Reading& count : is_free() ? single_terms(place.end) : Readings{}) {
      const auto* number = std::get_if<int64_t>(count.expr->as<Value>());
      if (end == nullptr || std::abs(*end) != 1 || number == nullptr || *number > kMostAxes)
        continue;
      Items& run = found.emplace_back(Items{{}, past_noun(past(count.end, "spatial"))});
      for (int64_t axis = 1; axis <= *number; ++axis)
        run.exprs.push_back(make({count.expr->span, Value(*end == 1 ? axis : axis - 1 - *number)}));
    }
    if (is_free() || past_noun(place.end) > place.end)
      found.push_back({{place.expr}, past_noun(place.end)});
  }
  if (!found.empty()) return found;

  const size_t number = past_noun(start) > start ? past(past_noun(start), "=") : position;
  const bool is_tuple =
      is_free() && (is_at(number, Term::Kind::Parentheses) || is_at(number, Term::Kind::Brackets));
  if (number > position || is_tuple || is_at(position, Term::Kind::Number) ||
      (is_free() && is_at(position, "-"))) {
    for (const Reading& one : readings(number, Level::Sign)) {
      if (!is_free() || one.is_symbolic) found.push_back({{one.expr}, one.end, one.cost});
    }
    std::erase_if(found, [](const Items& one) { return one.exprs[0]->lacks_subject; });
  }
  if (!is_free() && is_at(position, Term::Kind::Word))
    found.push_back({{word_at(position)}, position + 1});
  if (is_free() && is_at(start, Term::Kind::Word) && found.empty())
    found.push_back({{word_at(start)}, past_noun(start + 1), cost::kFiller});
  return found;
}

std::vector<Matcher::Items> Matcher::indices_at(size_t position) {
  if (!is_at(position, Term::Kind::Word)) return {};
  const Expr* word = word_at(position);
  if (!is_at(position + 1, "from")) return {{{word, nullptr, nullptr}, position + 1}};
  std::vector<Items> found;
  for (const Reading& first : readings(position + 2, Level::Sum)) {
    if (!is_at(first.end, "to")) {
      note_obstacle(first.end, "`to`", nullptr);
      continue;
    }
    for (const Reading& last : readings(first.end + 1, Level::Sum))
      found.push_back({{word, first.expr, last.expr}, last.end, first.cost + last.cost});
  }
  return found;
}

/// `(2, 12)`, and `2 rows and 12 columns`.
std::vector<Matcher::Items> Matcher::worded_shapes(size_t position) {
  std::vector<Items> found;
  for (const Reading& first : single_terms(position)) {
    if (first.expr->as<ListLiteral>() != nullptr && !first.expr->operands.empty())
      found.push_back({first.expr->operands, first.end});
    const size_t joint = past(first.end, "rows");
    const size_t next = std::max({past(joint, "and"), past(joint, "by"), past(joint, "of"),
                                  past(joint, "with"), past(joint, ",")});
    if (joint == first.end || next == joint) continue;
    for (const Reading& second : single_terms(next)) {
      const size_t end = std::max(past(second.end, "columns"), past(second.end, "entries"));
      found.push_back({{first.expr, second.expr}, past(end, "each")});
    }
  }
  return found;
}

std::vector<Matcher::Items> Matcher::items_at(Takes takes, size_t position, bool is_closed,
                                              bool is_leading) {
  if (takes == Takes::Axes) return axes_at(position);
  if (takes == Takes::Indices) return indices_at(position);
  std::vector<Items> found;
  if (is_free() && takes == Takes::Shape) found = worded_shapes(position);
  for (const Reading& number :
       is_leading ? single_terms(position) : readings(position, Level::Sum)) {
    const bool is_worded = is_free() && takes == Takes::Place && number.level >= Level::Power;
    if (is_closed || number.is_symbolic || is_worded || is_at(number.end, "by"))
      found.push_back({{number.expr}, number.end, number.cost});
  }
  return found;
}

/// Where the next item starts, or `position` if nothing joins one on.
size_t Matcher::past_joint(Takes takes, size_t position) const {
  if (takes != Takes::Shape) {
    for (const std::string_view joint : {",", "and"}) position += is_at(position, joint) ? 1 : 0;
    return position;
  }
  const bool is_free_joint = is_at(position, "x") || is_at(position, "×") ||
                             (is_at(position, ",") && is_at(position + 1, Term::Kind::Number));
  return position + (is_at(position, "by") || (is_free() && is_free_joint) ? 1 : 0);
}

/// Every list that starts there, the longest first.
const Readings& Matcher::lists(Takes takes, size_t start, bool is_closed, bool is_leading) {
  const auto [entry, is_first] = lists_.try_emplace({takes, start, is_closed, is_leading});
  if (!is_first) return entry->second;
  Readings found;
  std::map<size_t, int> least_cost;  // By where a list ends.
  std::vector<Items> pending{{{}, start}};
  const bool is_free_shape = is_free() && takes == Takes::Shape;
  // `a tensor of shape (2, 3)`.
  const size_t noun = past(past(past(start, filler::kArticle), filler::kBeforeName), "of");
  if (is_free_shape && past(noun, "shape") > noun)
    pending.push_back({{}, past(past(noun, "shape"), filler::kBeforeValue), cost::kFiller});
  while (!pending.empty()) {
    const Items before = std::move(pending.back());
    pending.pop_back();
    for (Items& items : items_at(takes, before.end, is_closed, is_leading && before.end == start)) {
      items.cost += before.cost;
      const auto [least, is_new_end] = least_cost.try_emplace(items.end, items.cost);
      if (!is_new_end && least->second <= items.cost) continue;
      least->second = items.cost;
      items.exprs.insert(items.exprs.begin(), before.exprs.begin(), before.exprs.end());
      const Expr* list = make({span_of(start, items.end), ListLiteral{}, items.exprs});
      found.push_back({list, items.end, Level::Operand, true, items.cost});
      // `a 2 by 12 matrix`.
      if (const Sense* noun = sense_at(items.end, filler::kBeforeName); noun && is_free_shape)
        found.push_back({list, noun->end, Level::Operand, true, items.cost + cost::kFiller});
      if (const size_t next = past_joint(takes, items.end); next != items.end)
        pending.push_back({items.exprs, next, items.cost});
    }
  }
  std::ranges::stable_sort(found, std::greater{}, &Reading::end);
  return entry->second = std::move(found);
}

}  // namespace logos::frontend
