#include "codegen/skeletons/ranking.h"

#include <limits>

namespace logos::tile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kGreatest = std::numeric_limits<float>::max();

}  // namespace

Value rank_key(Value x) {
  return x.type().element == Element::Int
             ? x
             : select(equal(x, x), min(x, x.like(kGreatest)), x.like(kInfinity));
}

Best best_of(Value keys, Value places) {
  Builder& builder = *keys.builder;
  const Value key = builder.reduce(Primitive::Max, keys);
  return {key, builder.reduce(Primitive::Min,
                              select(equal(keys, key), places, builder.integer(kNowhere)))};
}

Best next_after(const Best& last, Value keys, Value places) {
  Builder& builder = *keys.builder;
  const Value nowhere = builder.integer(kNowhere);
  const Value tied = select(both(equal(keys, last.key), last.place < places), places, nowhere);
  const Value later = select(keys < last.key, places, tied);
  return best_of(
      select(later < nowhere, keys, builder.identity(Primitive::Max, keys.type().element)), later);
}

Best candidates_in(Value x, Value columns, int64_t width) {
  if (x.type().element == Element::Int)
    return {x, x.builder->broadcast(columns, x.type().rows, x.type().cols)};
  const Value is_number = equal(x, x);
  return {select(is_number, x, x.like(kInfinity)), select(is_number, columns + width, columns)};
}

Value column_of(Value place, int64_t width) {
  return select(place.like(static_cast<double>(width)) < place, place - width, place);
}

Best no_best(TaskWriter& writer, Element element) {
  const Value least = writer.identity(Primitive::Max, element);
  return {writer.broadcast(least, {}, {}), writer.broadcast(writer.integer(1), {}, {})};
}

Best best_in_steps(TaskWriter& writer, int64_t width, int64_t step, const Best& before,
                   const std::function<Best(Range)>& best_in) {
  const Builder::Values last = writer.for_steps(
      {width}, step, {before.key, before.place}, [&](Range cols, const Builder::Values& best) {
        const Best next = best_in(cols);
        const Value is_better = best[0] < next.key;
        return Builder::Values{select(is_better, next.key, best[0]),
                               select(is_better, next.place, best[1])};
      });
  return {last[0], last[1]};
}

}  // namespace logos::tile
