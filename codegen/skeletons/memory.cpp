// From a window on a tensor to the loads and stores of its buffer.
#include <algorithm>

#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

/// What tells one numbering of rows from another, followed by the numbers.
std::vector<int64_t> key_in(const TensorType& type, const Builder::Values& numbers) {
  std::vector<int64_t> key;
  for (const Extent& extent : type.leading()) key.insert(key.end(), {extent.size, extent.scalar});
  for (const Value number : numbers) key.push_back(number.id);
  return key;
}

bool is_rectangle(const Coordinate& row, const Coordinate& col, Axis rows, Axis cols) {
  return (rows.size == 1 || (row.down == 1 && col.down == 0)) &&
         (cols.size == 1 || (row.across == 0 && col.across == 1));
}

Coordinate turned(const Coordinate& coordinate) {
  return {coordinate.start, coordinate.across, coordinate.down};
}

/// A tile of Ints as a column plus a row, if it was made from such by sums and fixed multiples.
std::optional<std::pair<Value, Value>> as_column_and_row(Value all) {
  Builder& builder = *all.builder;
  if (all.type().rows.size == 1) return std::pair(builder.integer(0), all);
  if (all.type().cols.size == 1) return std::pair(all, builder.integer(0));
  const Instruction made = builder[all];
  if (!made.is<Apply>() || made.operands.size() != 2) return std::nullopt;
  const Primitive primitive = made.as<Apply>().primitive;
  const Value second{&builder, made.operands[1]};
  const bool scales = primitive == Primitive::Multiply && second.type().is_scalar;
  if (!scales && primitive != Primitive::Add && primitive != Primitive::Subtract)
    return std::nullopt;
  const auto a = as_column_and_row({&builder, made.operands[0]});
  const auto b = !a ? std::nullopt : scales ? std::pair(second, second) : as_column_and_row(second);
  if (!b) return std::nullopt;
  const auto combined = [&](Value x, Value y) {
    return !scales && y.known_integer() == 0 ? x : builder.apply(primitive, {x, y});
  };
  return std::pair(combined(a->first, b->first), combined(a->second, b->second));
}

}  // namespace

Window TaskWriter::window_of(const TensorType& type, Range rows, Range cols, int row_axis) {
  Values starts(type.leading().size(), integer(0));
  if (!type.is_stack()) {
    if (!type.is_one_row()) starts[type.rank() - type.row_axis()] = rows.start;
  } else if (Values& known = indices_of_row_[key_in(type, {rows.start})];
             !known.empty() &&
             std::ranges::all_of(known, [&](Value each) { return is_visible(each); })) {
    starts = known;
  } else {
    Value rest = rows.start;
    for (size_t axis = starts.size(); axis-- > 0;) {
      starts[axis] = axis == 0 && type.shape[0].size > 1 ? rest : rest % length(type.shape[axis]);
      rest = rest / length(type.shape[axis]);
    }
    known = starts;
    row_at_indices_[key_in(type, starts)] = rows.start;
  }
  Window window{{}, rows.axis, cols.axis};
  for (const Value start : starts) {
    window.at.push_back({start, type.rank() - std::ssize(window.at) == row_axis ? 1 : 0});
  }
  if (type.rank() > 0) window.at.push_back({cols.start, 0, 1});
  return window;
}

std::pair<Coordinate, Coordinate> TaskWriter::in_matrix(const TensorType& type,
                                                        const Window& window) {
  Coordinate row{integer(0)};
  Values starts;
  for (int axis = 0; axis + 1 < type.rank(); ++axis) {
    const Extent& extent = type.shape[axis];
    const Coordinate& own = window.at[axis];
    // Outside a run-time size no stride is fixed.
    if (!extent.is_fixed() && (row.down != 0 || row.across != 0)) row = {window.indices(row)};
    row = {row.start * length(extent) + own.start, row.down * extent.size + own.down,
           row.across * extent.size + own.across};
    starts.push_back(own.start);
  }
  if (type.is_stack() && row.start.type().is_scalar) {
    const auto [known, is_new] = row_at_indices_.try_emplace(key_in(type, starts), row.start);
    if (!is_visible(known->second)) known->second = row.start;
    row.start = known->second;
    indices_of_row_[key_in(type, {row.start})] = starts;
  }
  return {row, window.at.empty() ? Coordinate{integer(0)} : window.at.back()};
}

Value TaskWriter::scalar_at(NodeId id, const Window& window) {
  const auto [row, col] = in_matrix(graph()[id].type, window);
  return load_index(buffer_of(id), row.start, col.start);
}

Value TaskWriter::load_window(NodeId id, const TensorType& type, const Window& window) {
  const auto [row, col] = in_matrix(type, window);
  const int buffer = buffer_of(id);
  const bool is_regular = !window.mask && row.start.type().is_scalar && col.start.type().is_scalar;
  // A dense buffer may be read under a shape with other rows.
  const bool has_its_rows = type.cols() == graph()[id].type.cols();
  if (is_regular && has_its_rows && is_rectangle(row, col, window.rows, window.cols)) {
    return load(buffer, {row.start, window.rows}, {col.start, window.cols});
  }
  if (is_regular && has_its_rows &&
      is_rectangle(turned(row), turned(col), window.cols, window.rows)) {
    return transpose(load(buffer, {row.start, window.cols}, {col.start, window.rows}));
  }
  const int64_t stride = has_its_rows ? layout_of(plan_.buffer_of[id]).row_stride : type.cols();
  Value offset = row.start * integer(stride) + col.start;
  if (offset.type().rows.size > 1 && offset.type().cols.size > 1) {
    if (const auto parts = as_column_and_row(offset)) offset = parts->first + parts->second;
  }
  const Strides strides{row.down * stride + col.down, row.across * stride + col.across};
  // Loads run along memory wherever they can.
  if (offset.type().rows.size == 1 && (is_regular || limits_.is_cpu) && strides.down == 1 &&
      strides.across != 1) {
    const std::optional<Value> mask = window.mask ? transpose(*window.mask) : window.mask;
    return transpose(
        gather({buffer, {strides.across, 1}}, transpose(offset), window.cols, window.rows, mask));
  }
  return gather({buffer, strides}, offset, window.rows, window.cols, window.mask);
}

void TaskWriter::store_window(NodeId id, const TensorType& type, const Window& window, Value tile) {
  auto [row, col] = in_matrix(type, window);
  if (col.down == 1 && window.rows.size > 1) {
    row = turned(row);
    col = turned(col);
    tile = transpose(tile);
  }
  const int64_t stride = layout_of(plan_.buffer_of[id]).row_stride;
  if (const int64_t width = type.cols(); width != graph()[id].type.cols()) {
    return store(buffer_of(id), integer(0), row.start * integer(width) + col.start, tile,
                 Strides{row.down * width + col.down, row.across * width + col.across});
  }
  std::optional<Strides> strides;
  if (!is_rectangle(row, col, tile.type().rows, tile.type().cols)) {
    strides = {row.down * stride + col.down, row.across * stride + col.across};
  }
  store(buffer_of(id), row.start, col.start, tile, strides);
}

Window TaskWriter::window_in_task(NodeId id, Range rows, Range cols) {
  const TensorType& type = graph()[id].type;
  return window_of(type, rows, cols, task_.row_axis != 0 ? task_.row_axis : type.row_axis())
      .fitted(type, *this);
}

void TaskWriter::store_result(const logos::Store& result, Range rows, Range cols) {
  const Node& destination = graph()[result.destination];
  const TensorType& type = graph()[result.value].type;
  const int64_t width = type.cols();
  if (!task_.followers.empty() && task_.whole_head && width != task_.domain.cols()) {
    // A follower has changed the head's width.
    const Value head =
        split(cols.start, task_.domain.cols() / task_.heads, task_.domain.cols()).first;
    cols = {head * (width / task_.heads), {width / task_.heads}};
  }
  const Window window = window_in_task(result.value, rows, cols);
  Value value = tile(result.value, window);
  if (destination.is<op::Argmax>() && result.value != result.destination) {
    return store_maxima(*this, result, value, rows, cols);
  }
  if (destination.type.kind == Kind::Real) value = to_real(value);

  const bool is_reshaped = result.value != result.destination && destination.is<op::View>() &&
                           !permutation_of(graph(), destination);
  const TensorType& stored = is_reshaped ? graph()[destination.operands[0]].type : destination.type;
  if (result.permutation) {
    Window moved{std::vector<Coordinate>(stored.rank(), {integer(0)}), window.rows, window.cols};
    for (int axis = 0; axis < type.rank(); ++axis) {
      if ((*result.permutation)[axis] != kNone)
        moved.at[(*result.permutation)[axis]] = window.at[axis];
    }
    return store_window(result.destination, stored, moved, value);
  }
  if (result.unit == 0 && !destination.is<op::SetRows>())
    return store_window(result.destination, stored, window, value);

  Value row = rows.start;
  Value col = width == 1 ? integer(0) : cols.start;
  if (result.row_numbers != kNone) {
    row = index_at(result.row_numbers, row, integer(0));
  } else if (destination.is<op::SetRows>()) {
    row = row + position(result.destination, "first_row", result.first_row);
    if (writes_to_ring(destination)) row = row % destination.type.rows();
  }
  if (result.unit != 0) {
    const auto [unit, within] = split(col, result.unit, width);
    col = unit * result.unit_stride + within + result.skip;
  }
  const int buffer = buffer_of(result.destination);
  if (destination.is<op::SetRows>() && destination.as<op::SetRows>().adds) {
    value = load(buffer, {row, window.rows}, {col, window.cols}) + value;
  }
  store(buffer, row, col, value);
}

}  // namespace logos::tile
