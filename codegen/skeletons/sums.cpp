#include "codegen/skeletons/sums.h"

#include "codegen/skeletons/math.h"

namespace logos::tile {

Value long_sum(Value end, int64_t step, int64_t run, Value zero, const AddStep& add_step) {
  Builder& builder = *end.builder;
  const auto sum_between = [&](Value first, Value last) {
    return builder.loop(first, last, step, {zero}, [&](Value index, const Builder::Values& sum) {
      return Builder::Values{add_step(index, sum[0])};
    })[0];
  };
  const int64_t length = step * run;
  const bool is_short = end.known_integer().value_or(INT64_MAX) <= 2 * length;
  if (is_short || zero.type().element == Element::Int) return sum_between(builder.integer(0), end);

  const Builder::Values total =
      builder.loop(builder.integer(0), end, length, {zero, zero},
                   [&](Value first, const Builder::Values& before) {
                     const Value part = run == 1 ? add_step(first, zero)
                                                 : sum_between(first, min(first + length, end));
                     const Value lost = pointwise(Pointwise::AddError, {before[0], part});
                     return Builder::Values{before[0] + part, before[1] + lost};
                   });
  // Past an infinity, what was lost is NaN.
  const Value corrected = total[0] + total[1];
  return select(equal(corrected, corrected), corrected, total[0]);
}

}  // namespace logos::tile
