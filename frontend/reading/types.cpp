#include "frontend/reading/types.h"

#include <algorithm>
#include <map>

#include "frontend/faults.h"
#include "frontend/limits.h"

namespace logos::frontend {
namespace {

const Type* match_nested(std::span<const Term> terms, size_t& position, int depth,
                         Program& program) {
  static const std::map<std::string, Base> kBases{
      {"int", Base::Int},   {"real", Base::Real}, {"float", Base::Real}, {"bool", Base::Bool},
      {"text", Base::Text}, {"seq", Base::List},  {"list", Base::List},  {"tensor", Base::Tensor}};
  if (position == terms.size()) return nullptr;
  const auto base = kBases.find(terms[position].keyword);
  if (base == kBases.end()) return nullptr;
  if (depth > limit::kNesting) {
    fail(Fault::PastLimit, terms[position].span, limit::kNesting, "nested types");
  }
  Type type{base->second};
  ++position;
  const bool has_elements = type.base == Base::List || type.base == Base::Tensor;
  if (has_elements && position < terms.size() && terms[position].keyword == "of") {
    type.element = match_nested(terms, ++position, depth + 1, program);
    if (type.element == nullptr) return nullptr;
    const bool holds_numbers = type.element->base == Base::Int || type.element->base == Base::Real;
    if (type.base == Base::Tensor && !holds_numbers) return nullptr;
  }
  return &program.types.emplace_back(type);
}

}  // namespace

std::vector<std::span<const Term>> dimensions_in(const Terms& terms) {
  const auto tensor = std::ranges::find(terms, "tensor", &Term::keyword);
  const bool has_by = std::ranges::count(terms.begin(), tensor, "by", &Term::keyword) != 0;
  const bool has_one =
      tensor - terms.begin() == 2 && (terms[0].keyword == "a" || terms[0].keyword == "an");
  if (tensor == terms.end() || (!has_by && !has_one)) return {};
  std::vector<std::span<const Term>> dimensions;
  for (auto before = terms.begin(); before != tensor;) {
    const auto after = std::ranges::find(before + 1, tensor, "by", &Term::keyword);
    if (dimensions.emplace_back(before + 1, after).empty()) return {};
    before = after;
  }
  return dimensions;
}

const Type* match_type(std::span<const Term> terms, size_t& position, Program& program) {
  return match_nested(terms, position, 0, program);
}

const Type* read_type(const Terms& terms, Program& program) {
  const auto dimensions = dimensions_in(terms);
  const bool has_article =
      terms.size() > 1 && (terms[0].keyword == "a" || terms[0].keyword == "an");
  size_t position = has_article ? 1 : 0;
  if (!dimensions.empty()) position = &dimensions.back().back() + 1 - terms.data();
  const Type* type = match_type(terms, position, program);
  if (type != nullptr && position == terms.size()) return type;

  const Term& found = terms[std::min(position, terms.size() - 1)];
  if (found.keyword == "map" || found.keyword == "bigint") {
    fail(Fault::LeftOut, covering(terms.front().span, terms.back().span),
         found.keyword == "map" ? "maps" : "big integers");
  }
  throw Failure(suggesting(diagnose(Fault::UnknownType, found.span, found.text), found.text,
                           {"Int", "Real", "Bool", "Text", "Seq", "tensor"}));
}

}  // namespace logos::frontend
