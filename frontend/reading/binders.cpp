#include "frontend/reading/binders.h"

#include "frontend/reading/phrase.h"

namespace logos::frontend {
namespace {

/// `is_in_list` is set once a list of indices may have begun.
void find_binders(std::span<const Term> terms, std::set<std::string>& binders, bool& is_in_list) {
  static const std::set<std::string> kBeforeIndex{"over", "at", ",", "and"};
  static const std::set<std::string> kAfterIndex{",", "and", "from", "of", "is"};
  for (size_t index = 0; index < terms.size(); ++index) {
    bool is_in_inner_list = false;
    for (const Terms& inner : terms[index].items) find_binders(inner, binders, is_in_inner_list);
    const std::string before = index == 0 ? "," : terms[index - 1].keyword;
    const std::string after = index + 1 == terms.size() ? "," : terms[index + 1].keyword;
    const bool is_index =
        is_in_list && kBeforeIndex.contains(before) && kAfterIndex.contains(after);
    if (terms[index].kind == Term::Kind::Word &&
        (is_index || built_in_vocabulary().has_binder_between(before, after) ||
         primitive_vocabulary().has_binder_between(before, after))) {
      binders.insert(terms[index].text);
    }
    is_in_list |= opens_a_list(terms[index]);
  }
}

}  // namespace

bool opens_a_list(const Term& term) {
  return term.keyword == "over" || term.keyword == "at" || term.keyword == "along" ||
         term.keyword == "order" || term.keyword == "axes" || term.keyword == "dims" ||
         term.keyword == "dimensions";
}

std::set<std::string> possible_binders(std::span<const Term> terms) {
  std::set<std::string> binders;
  bool is_in_list = false;
  find_binders(terms, binders, is_in_list);
  return binders;
}

}  // namespace logos::frontend
