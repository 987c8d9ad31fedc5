#include "codegen/skeletons/window.h"

namespace logos::tile {

Window Window::fitted(const TensorType& type, Builder& builder) const {
  Window window{{}, {}, {}, mask};
  const auto keep_axes_of = [&](const Type& tile) {
    if (tile.rows.size > 1) window.rows = rows;
    if (tile.cols.size > 1) window.cols = cols;
  };
  for (int place = type.rank(); place >= 1; --place) {
    const bool repeats = place > std::ssize(at) || type.from_end(place).size == 1;
    Coordinate& own =
        window.at.emplace_back(repeats ? Coordinate{builder.integer(0)} : at[at.size() - place]);
    if (rows.size == 1) own.down = 0;
    if (cols.size == 1) own.across = 0;
    if (own.down != 0) window.rows = rows;
    if (own.across != 0) window.cols = cols;
    keep_axes_of(own.start.type());
  }
  if (type.items() == 1) window.mask.reset();
  if (window.mask) keep_axes_of(mask->type());
  return window;
}

Value Window::indices(const Coordinate& coordinate) const {
  Builder& builder = *coordinate.start.builder;
  Value all = coordinate.start;
  for (const auto& [direction, axis, step] :
       {std::tuple(Direction::Rows, rows, coordinate.down),
        std::tuple(Direction::Cols, cols, coordinate.across)}) {
    if (step == 0 || axis.size == 1) continue;
    const Value numbers = builder.iota(direction, axis, Element::Int);
    all = all + (step == 1 ? numbers : numbers * builder.integer(step));
  }
  return all;
}

std::vector<int64_t> Window::key() const {
  std::vector<int64_t> numbers{rows.size, rows.count, cols.size, cols.count,
                               mask ? mask->id : kNone};
  for (const Coordinate& each : at)
    numbers.insert(numbers.end(), {each.start.id, each.down, each.across});
  return numbers;
}

}  // namespace logos::tile
