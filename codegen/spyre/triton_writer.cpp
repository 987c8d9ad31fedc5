#include "codegen/spyre/triton_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

namespace logos::spyre {

using tile::Direction;
using tile::Element;
using tile::Primitive;

std::string_view type_of(Element element) {
  switch (element) {
    case Element::Int: return "tl.int64";
    case Element::Real: return "tl.float32";
    case Element::Bool: return "tl.int1";
  }
  return "";
}

std::string_view spelling_of(Primitive primitive, Element element) {
  const bool is_real = element == Element::Real;
  switch (primitive) {
    case Primitive::Add: return "{0} + {1}";
    case Primitive::Subtract: return "{0} - {1}";
    case Primitive::Multiply: return "{0} * {1}";
    case Primitive::Divide: return is_real ? "{0} / {1}" : "{0} // {1}";
    case Primitive::Remainder: return "{0} % {1}";
    case Primitive::Max: return is_real ? "tl.where({0} > {1}, {0}, {1})" : "tl.maximum({0}, {1})";
    case Primitive::Min: return is_real ? "tl.where({0} < {1}, {0}, {1})" : "tl.minimum({0}, {1})";
    case Primitive::ShiftRight: return "{0} >> {1}";
    case Primitive::Less: return "{0} < {1}";
    case Primitive::LessOrEqual: return "{0} <= {1}";
    case Primitive::Equal: return "{0} == {1}";
    case Primitive::BitAnd:
    case Primitive::And: return "{0} & {1}";
    case Primitive::Select: return "tl.where({0}, {1}, {2})";
    case Primitive::ToReal: return "tl.cast({0}, tl.float32)";
    case Primitive::ToInt: return "tl.cast({0}, tl.int64)";
    case Primitive::Abs: return "tl.abs({0})";
    case Primitive::Sqrt: return "tl.sqrt({0})";
    case Primitive::Exp: return "tl.exp({0})";
    case Primitive::Ln: return "tl.log({0})";
    case Primitive::Sin: return "tl.sin({0})";
    case Primitive::Cos: return "tl.cos({0})";
  }
  return "";
}

std::string sum_of(const std::string& a, const std::string& b) {
  return a == "0" ? b : fmt::format("{} + {}", a, b);
}

std::string shape_of(Block block) { return fmt::format("[{}, {}]", block.rows, block.cols); }

std::string dot_of(const std::vector<std::string>& operands) {
  return fmt::format("tl.dot({}, input_precision=\"ieee\")", fmt::join(operands, ", "));
}

int log2_of(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

std::string TritonWriter::describe(const Table& table, const std::string& base,
                                   const std::string& row, const std::string& end_col,
                                   Block block) {
  std::string name = fresh_name("d");
  out_.line("{} = tl.make_tensor_descriptor({}, [{}, {}], [{}, 1], {})", name, base,
            sum_of(row, std::to_string(block.rows)), end_col, table.stride_name, shape_of(block));
  return name;
}

std::string TritonWriter::lane_numbers(Block block) {
  const int64_t lanes = block.rows * block.cols;
  if (lanes == 1) return let("tl.full([1, 1], 0, tl.int32)");
  const std::string numbers =
      let("tl.make_tensor_descriptor({0}, [{1}], [1], [{1}]).load([0])", kLaneTable, lanes);
  return let("tl.reshape({}, {})", numbers, shape_of(block));
}

std::string TritonWriter::cut(Columns block, int64_t offset, int64_t lanes) {
  while (block.lanes > lanes || offset != 0) {
    const int64_t half = block.lanes / 2;
    if (offset % half + lanes <= half) {
      block = {let("deal({}, {})[{}]", block.name, half, offset / half), half};
      offset %= half;
    } else {
      block.name = let("slide({0}, {0}, {1}, {2})", block.name, offset, log2_of(block.lanes));
      offset = 0;
    }
  }
  return block.name;
}

std::string TritonWriter::side_by_side(std::vector<Columns> pieces, int64_t lanes) {
  while (pieces[0].lanes < lanes) {
    std::vector<Columns> pairs;
    for (size_t first = 0; first < pieces.size(); first += 2) {
      const Columns& left = pieces[first];
      const Columns& right = pieces[std::min(first + 1, pieces.size() - 1)];
      pairs.push_back(
          {let("weave({}, {}, {})", left.name, right.name, left.lanes), 2 * left.lanes});
    }
    pieces = std::move(pairs);
  }
  return pieces[0].name;
}

std::string TritonWriter::turned(const std::string& name, Direction direction) {
  return direction == Direction::Cols ? name : let("tl.trans({})", name);
}

}  // namespace logos::spyre
