#include "codegen/spyre/triton.h"

#include <fmt/ranges.h>

#include <cfloat>
#include <cmath>
#include <map>
#include <set>
#include <stdexcept>

#include "codegen/listing.h"
#include "codegen/spyre/alignment.h"
#include "codegen/spyre/chip.h"
#include "codegen/spyre/marks.h"
#include "codegen/spyre/masks.h"
#include "codegen/spyre/signature.h"
#include "codegen/spyre/spelling.h"
#include "codegen/spyre/triton_writer.h"

namespace logos::spyre {
namespace {

using namespace tile;

/// Index arithmetic is 32 bits wide unless a loaded number, or a constant this large, takes part.
constexpr int64_t kLargeConstant = 1 << 24;

/// The items of a descriptor's narrowest block.
int64_t unit_of(const Layout& layout) { return kDescriptorBytes / size_of(layout.dtype); }

/// The buffers in which some store may start off the 16-byte grid.
std::set<int> stored_off_grid(const Kernel& kernel) {
  std::set<int> buffers;
  for (const Part& part : kernel.parts) {
    const std::vector<int64_t> factors = known_factors(part);
    for (const Instruction& value : part.values) {
      if (!value.is<tile::Store>()) continue;
      const int buffer = value.as<tile::Store>().buffer;
      const int64_t unit = unit_of(kernel.buffers[buffer].layout);
      if (factors[value.operands[1]] % unit != 0) buffers.insert(buffer);
    }
  }
  return buffers;
}

/// The layout to pass for each parameter that marks a descriptor.
using Layouts = std::map<std::string, std::string>;

class PartPrinter : PartNames, TritonWriter {
 public:
  PartPrinter(const Part& part, Marks marks, const Signature& signature,
              const std::set<int>& off_grid, Listing& out)
      : PartNames(part),
        TritonWriter(out),
        marks_(std::move(marks)),
        signature_(signature),
        off_grid_(off_grid),
        factors_(known_factors(part)) {
    for (const auto& [dot, marked] : marks_.dots) {
      printed_with_a_dot_.insert({marked.load, marked.right_side, part_[dot].operands[1]});
    }
  }

  void print(const std::vector<ValueId>& body) {
    for (const ValueId id : body) {
      if (!printed_with_a_dot_.contains(id)) print_value(id);
    }
  }

  int gaps() const { return gaps_; }
  const Layouts& layouts() const { return layouts_; }

 private:
  void print_value(ValueId id) {
    names_[id] = std::visit([&](const auto& op) { return print(id, op); }, part_[id].op);
  }

  std::string print(ValueId id, const Constant& constant) {
    const Element element = part_[id].type.element;
    if (element == Element::Bool) return let("tl.full([], {}, tl.int1)", constant.integer);
    if (element == Element::Int) {
      if (constant.integer > -kLargeConstant && constant.integer < kLargeConstant) {
        return literal(id, std::to_string(constant.integer));
      }
      wide_.insert(id);
      return let("tl.full([], {}, tl.int64)", constant.integer);
    }
    const auto real = static_cast<float>(constant.real);
    const auto bits = std::bit_cast<int32_t>(real);
    if (std::isinf(real)) return literal(id, fmt::format("float(\"{}\")", real));
    const bool is_ordinary = std::abs(real) > FLT_MIN && std::abs(real) < FLT_MAX;
    if (is_ordinary || bits == 0) return literal(id, decimal(real));
    // Triton would take a literal at the edge of the range for a float64, and -0.0 for 0.0.
    if (std::isfinite(real) && real != 0) return let("tl.full([], {}, tl.float32)", decimal(real));
    return let("tl.cast(tl.full([], {}, tl.int32), tl.float32, bitcast=True)", bits);
  }

  std::string print(ValueId /*id*/, const Argument& argument) {
    return signature_.arguments[argument.index];
  }

  std::string print(ValueId /*id*/, const TaskIndex& index) {
    const std::string_view sign = index.direction == Direction::Rows ? "%" : "//";
    return let("task {} {}", sign, signature_.arguments[part_.grid_rows]);
  }

  std::string print(ValueId id, const LoopVariable& /*op*/) { return names_[id]; }

  std::string print(ValueId id, const Apply& apply) {
    const Instruction& value = part_[id];
    std::vector<std::string> operands = names_of(value.operands);
    const auto inputs = std::span(value.operands).subspan(apply.primitive == Primitive::Select);
    const Element element = part_[inputs.back()].type.element;
    bool is_wide = std::ranges::any_of(inputs, [&](ValueId input) { return this->is_wide(input); });

    // Python must not do the arithmetic itself, and an Int tile is always 64 bits wide.
    const bool is_folded = std::ranges::all_of(
        value.operands, [&](ValueId operand) { return literals_.contains(operand); });
    const bool may_overflow = apply.primitive == Primitive::Multiply && has_large_table();
    if (is_folded ||
        (element == Element::Int && !is_wide && (!value.type.is_scalar || may_overflow))) {
      operands.back() = fmt::format("tl.cast({}, {})", operands.back(), type_of(element));
      is_wide = true;
    }
    if (is_wide) wide_.insert(id);
    operands.resize(3);
    return let(fmt::runtime(spelling_of(apply.primitive, element)), operands[0], operands[1],
               operands[2]);
  }

  std::string print(ValueId id, const Broadcast& /*op*/) {
    const Type& type = part_[id].type;
    const std::string shape = shape_of(block_of(type));
    if (!part_[part_[id].operands[0]].type.is_scalar) {
      return let("tl.broadcast_to({}, {})", operand(id, 0), shape);
    }
    return let("tl.full({}, {}, {})", shape, operand(id, 0), type_of(type.element));
  }

  std::string print(ValueId id, const Iota& /*op*/) {
    const Type& type = part_[id].type;
    return let("{}.to({})", lane_numbers(block_of(type)), type_of(type.element));
  }

  /// Reads the whole block, padding and all: past the tile's edge lie other rows, or the slack.
  std::string print(ValueId id, const Load& load) {
    const Type& type = part_[id].type;
    const Table& table = signature_.tables[load.buffer];
    const Block block = block_of(type);
    const int64_t unit = unit_of(table.layout);
    const std::string col = index(part_[id].operands[1]);

    // A block off the 16-byte grid is slid out of the aligned blocks on either side of it.
    const bool is_aligned = factors_[part_[id].operands[1]] % unit == 0;
    const std::string skew = is_aligned ? "" : let("{} % {}", col, unit);
    const std::string first_col = is_aligned ? col : let("{} - {}", col, skew);
    Columns loaded{fresh_name(), std::max(block.cols, unit)};
    const bool needs_later = !is_aligned && block.cols > 1;
    const int64_t width = loaded.lanes + (needs_later ? unit : 0);
    const std::string later = needs_later ? fresh_name() : loaded.name;
    in_slab(table, part_[id].operands[0], [&](const std::string& base, const std::string& row) {
      const std::string descriptor = describe(
          table, base, row, sum_of(first_col, std::to_string(width)), {block.rows, loaded.lanes});
      out_.line("{} = {}.load([{}, {}])", loaded.name, descriptor, row, first_col);
      if (needs_later) {
        out_.line("{} = {}.load([{}, {} + {}])", later, descriptor, row, first_col, unit);
      }
    });
    if (!is_aligned) {
      loaded.name = let("slide({}, {}, {}, {})", loaded.name, later, skew, log2_of(unit));
    }
    std::string name = cut(loaded, 0, block.cols);
    if (size_of(table.layout.dtype) < size_of(DType::F32)) name = let("{}.to(tl.float32)", name);
    if (table.layout.dtype == DType::I32) name = let("{}.to(tl.int64)", name);
    wide_.insert(id);
    return type.is_scalar ? let("tl.sum({})", name) : name;
  }

  std::string stored_value(ValueId id, const Table& table) {
    if (table.layout.dtype == DType::I32) return let("{}.to(tl.int32)", operand(id, 2));
    if (table.layout.dtype != DType::F16) return operand(id, 2);
    return let("{}.to(tl.float16)", operand(id, 2));
  }

  std::string print(ValueId id, const tile::Store& store) {
    if (store.strides) throw std::logic_error("Spyre stores only rectangles");
    const Type& type = part_[part_[id].operands[2]].type;
    const Table& table = signature_.tables[store.buffer];
    const int64_t unit = unit_of(table.layout);
    // `store_tile` rewrites all of its last 16 bytes, which no other store may then share.
    const bool ends_on_grid = type.cols.count == kNone && type.cols.size % unit == 0;
    if (factors_[part_[id].operands[1]] % unit != 0 ||
        (!ends_on_grid && off_grid_.contains(store.buffer))) {
      return store_by_pointers(id, table);
    }

    Block block = block_of(type);
    std::string value = stored_value(id, table);
    if (block.cols < unit) {
      block.cols = unit;
      value = let("tl.broadcast_to({}, {})", value, shape_of(block));
    }
    const std::string col = index(part_[id].operands[1]);
    const bool is_marked = marks_.stores.contains(id);
    const std::string layout = is_marked ? layout_parameter(table, false) : "None";
    in_slab(table, part_[id].operands[0], [&](const std::string& base, const std::string& row) {
      if (type.rows == Axis{block.rows} && type.cols == Axis{block.cols}) {
        const std::string descriptor =
            describe(table, base, row, sum_of(col, extent(type.cols)), block);
        if (is_marked) out_.line("mark({}, {})", descriptor, layout);
        return out_.line("{}.store([{}, {}], {})", descriptor, row, col, value);
      }
      out_.line("store_tile({}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {})", base,
                table.stride_name, kLaneTable, row, col, extent(type.rows), extent(type.cols),
                value, log2_of(block.rows), log2_of(block.cols), log2_of(unit), layout);
    });
    return "";
  }

  /// Rewriting the aligned block around the tile would race with the task that owns the rest of it.
  std::string store_by_pointers(ValueId id, const Table& table) {
    const Type& type = part_[part_[id].operands[2]].type;
    const std::string down = lane_numbers({lanes_of(type.rows), 1});
    const std::string across = lane_numbers({1, lanes_of(type.cols)});
    const std::string value = stored_value(id, table);
    const std::string exists =
        let("({} < {}) & ({} < {})", down, extent(type.rows), across, extent(type.cols));
    in_slab(table, part_[id].operands[0], [&](const std::string& base, const std::string& row) {
      const std::string offsets =
          let("({}) * {} + {} + {}", sum_of(row, down), table.stride_name, operand(id, 1), across);
      out_.line("tl.store({} + {}, {}, mask={})  # [gap] a store off the 16-byte grid", base,
                offsets, value, exists);
      ++gaps_;
    });
    return "";
  }

  std::string print(ValueId id, const Transpose& /*op*/) {
    return let("tl.trans({})", operand(id, 0));
  }

  std::string print(ValueId id, const Slice& slice) {
    const Columns whole = as_columns(part_[id].operands[0], slice.direction);
    const int64_t size = along(id, slice.direction).size;
    return turned(cut(whole, slice.offset, lanes_of({size})), slice.direction);
  }

  std::string print(ValueId id, const Concat& concat) {
    const std::vector<ValueId>& parts = part_[id].operands;
    const int64_t lanes = lanes_of(along(id, concat.direction));
    const bool parts_tile_the_block = std::ranges::all_of(parts, [&](ValueId part) {
      return along(part, concat.direction).size == lanes_of(along(parts[0], concat.direction));
    });
    if (parts_tile_the_block) {
      std::vector<Columns> pieces;
      pieces.reserve(parts.size());
      for (const ValueId part : parts) pieces.push_back(as_columns(part, concat.direction));
      return turned(side_by_side(pieces, lanes), concat.direction);
    }

    const std::string numbers = lane_numbers({1, lanes});
    std::string joined;
    int64_t offset = 0;
    for (const ValueId part : parts) {
      const Columns wide{side_by_side({as_columns(part, concat.direction)}, lanes), lanes};
      joined = offset == 0 ? wide.name
                           : let("tl.where({} < {}, {}, {})", numbers, offset, joined,
                                 cut(wide, lanes - offset, lanes));
      offset += along(part, concat.direction).size;
    }
    return turned(joined, concat.direction);
  }

  std::string print(ValueId /*id*/, const Gather& /*op*/) {
    throw std::logic_error("Spyre loads only rectangles");
  }

  std::string print(ValueId id, const Extract& /*op*/) {
    return let("tl.sum({}).to(tl.int32)", operand(id, 0));
  }

  std::string print(ValueId id, const Reduce& reduce) {
    std::string_view function = "sum";
    if (reduce.primitive != Primitive::Add) {
      function = reduce.primitive == Primitive::Max ? "max" : "min";
    }
    return let("tl.{}({}, axis=1, keep_dims=True)", function, operand(id, 0));
  }

  std::string print(ValueId id, const Dot& /*op*/) {
    if (marks_.dots.contains(id)) return dot_with_marked_load(id);
    const std::vector<std::string> operands = names_of(part_[id].operands);
    if (part_[part_[id].operands[0]].type.cols.size > 1) return let("{}", dot_of(operands));
    const std::string product = let("{} * {}", operands[0], operands[1]);
    return operands.size() == 2 ? product : let("{} + {}", product, operands[2]);
  }

  /// A marked load cannot be masked, so a last, partial block is loaded without the mark.
  std::string dot_with_marked_load(ValueId id) {
    const MarkedLoad& marked = marks_.dots.at(id);
    const Axis depth = part_[marked.right_side].type.rows;
    std::string result = fresh_name();
    if (depth.count == kNone) {
      multiply_whole_block(id, result);
      return result;
    }
    out_.line("if {} == {}:", extent(depth), depth.size);
    out_.indent();
    multiply_whole_block(id, result);
    out_.outdent();
    out_.line("else:");
    out_.indent();
    print_value(marked.load);
    if (marked.is_transposed()) print_value(marked.right_side);
    print_value(part_[id].operands[1]);
    out_.line("{} = {}", result, dot_of(names_of(part_[id].operands)));
    out_.outdent();
    return result;
  }

  /// Each slab's branch multiplies for itself, since a marked load cannot leave its branch.
  void multiply_whole_block(ValueId dot, const std::string& result) {
    const MarkedLoad& marked = marks_.dots.at(dot);
    const Instruction& load = part_[marked.load];
    const Table& table = signature_.tables[load.as<Load>().buffer];
    const Block block = block_of(load.type);
    const std::string col = index(load.operands[1]);
    in_slab(table, load.operands[0], [&](const std::string& base, const std::string& row) {
      const std::string descriptor =
          describe(table, base, row, sum_of(col, std::to_string(block.cols)), block);
      out_.line("mark({}, {})", descriptor, layout_parameter(table, marked.is_transposed()));
      std::vector<std::string> operands = names_of(part_[dot].operands);
      operands[1] = let("{}.load([{}, {}])", descriptor, row, col);
      if (table.layout.dtype != DType::F32) operands[1] = let("{}.to(tl.float32)", operands[1]);
      if (marked.is_transposed()) operands[1] = let("tl.trans({})", operands[1]);
      out_.line("{} = {}", result, dot_of(operands));
    });
  }

  std::string print(ValueId id, const Loop& loop) {
    for (size_t slot = 0; slot < loop.carried.size(); ++slot) {
      names_[loop.carried[slot]] = let("{}", operand(id, slot + 2));
    }
    names_[loop.index] = fresh_name("i");
    out_.line("for {} in range({}, {}, {}):", names_[loop.index], index(part_[id].operands[0]),
              index(part_[id].operands[1]), loop.step);
    out_.indent();
    print(loop.body);
    if (!loop.carried.empty()) {
      out_.line("{} = {}", fmt::join(names_of(loop.carried), ", "),
                fmt::join(names_of(loop.next), ", "));
    }
    out_.outdent();
    return "";
  }

  /// IBM's Triton takes a layout from a constexpr parameter, and never from a literal.
  std::string layout_parameter(const Table& table, bool is_transposed) {
    const Mark mark = mark_of(table, is_transposed);
    layouts_[mark.parameter] = mark.layout;
    return mark.parameter;
  }

  /// Calls `access` with each slab's address and the row within it, under that slab's condition.
  template <class Access>
  void in_slab(const Table& table, ValueId row, const Access& access) {
    if (!table.is_split()) return access(table.slabs[0], index(row));
    const std::string slab = let("{} // {}", index(row), table.slab_rows_name);
    const std::string within = let("{} % {}", index(row), table.slab_rows_name);
    for (size_t number = 0; number < table.slabs.size(); ++number) {
      if (number + 1 == table.slabs.size()) {
        out_.line("else:");
      } else {
        out_.line("{} {} == {}:", number == 0 ? "if" : "elif", slab, number);
      }
      out_.indent();
      access(table.slabs[number], within);
      out_.outdent();
    }
  }

  Columns as_columns(ValueId id, Direction direction) {
    return {turned(names_[id], direction), lanes_of(along(id, direction))};
  }

  /// A reshape numbers all of a table's elements.
  bool has_large_table() const {
    return std::ranges::any_of(signature_.tables, [](const Table& table) {
      return table.layout.rows * table.layout.cols > INT32_MAX;
    });
  }

  bool is_wide(ValueId id) const { return !part_[id].type.is_scalar || wide_.contains(id); }

  /// A scalar in the 32 bits that descriptors take.
  std::string index(ValueId id) const {
    return is_wide(id) ? fmt::format("tl.cast({}, tl.int32)", names_[id]) : names_[id];
  }

  std::string extent(Axis axis) const {
    return axis.count == kNone ? std::to_string(axis.size) : index(axis.count);
  }

  std::string literal(ValueId id, std::string text) {
    literals_.insert(id);
    return text;
  }

  Marks marks_;
  const Signature& signature_;
  const std::set<int>& off_grid_;
  std::vector<int64_t> factors_;
  std::set<ValueId> literals_;
  std::set<ValueId> wide_;                ///< The scalars that have 64 bits.
  std::set<ValueId> printed_with_a_dot_;  ///< Marked loads, their transposes and their masks.
  Layouts layouts_;
  int gaps_ = 0;
};

std::string definition_of(const Kernel& kernel, const Signature& signature,
                          const Layouts& layouts) {
  // Were a grid's 1 folded away, a marked column would follow the loop over tasks.
  std::set<std::string> divisors;
  for (const Part& part : kernel.parts) divisors.insert(signature.arguments[part.grid_rows]);
  Listing out(4, 0);
  out.line("@triton.jit(do_not_specialize={})", std::vector(divisors.begin(), divisors.end()));
  out.line("def {}(", signature.name);
  out.indent();
  for (const std::vector<std::string>& group : signature.parameters()) {
    if (!group.empty()) out.line("{},", fmt::join(group, ", "));
  }
  for (const auto& [parameter, layout] : layouts) out.line("{}: tl.constexpr = None,", parameter);
  out.outdent();
  out.line("):");
  return out.text();
}

std::string entry_in_layouts(const Signature& signature, const Layouts& layouts) {
  std::string lines;
  for (const auto& [parameter, layout] : layouts) {
    lines += fmt::format("\n    \"{}\": {},", parameter, layout);
  }
  return fmt::format("\n\nLAYOUTS[\"{}\"] = {{{}{}}}\n", signature.name, lines,
                     lines.empty() ? "" : "\n");
}

}  // namespace

TritonKernel print_triton(const Kernel& kernel) {
  const Signature signature = signature_of(kernel);
  const Kernel masked = with_masks(kernel);
  const std::set<int> off_grid = stored_off_grid(kernel);
  Listing out(4, 0);
  out.indent();

  // The tasks of all the parts are numbered in one run, and each program takes an equal stretch.
  std::vector<std::string> counts;
  for (const Part& part : masked.parts) {
    counts.push_back(fmt::format("tasks{}", counts.size()));
    out.line("{} = {} * {}", counts.back(), signature.arguments[part.grid_rows],
             signature.arguments[part.grid_cols]);
  }
  out.line("share = tl.cdiv({}, tl.num_programs(0))", fmt::join(counts, " + "));
  out.line("first = tl.program_id(0) * share");

  int gaps = 0;
  Layouts layouts;
  for (size_t number = 0; number < masked.parts.size(); ++number) {
    if (number > 0) out.line("first = first - {}", counts[number - 1]);
    out.line("for task in range(tl.maximum(first, 0), tl.minimum(first + share, {})):",
             counts[number]);
    out.indent();
    PartPrinter printer(masked.parts[number], find_marks(kernel, signature, kernel.parts[number]),
                        signature, off_grid, out);
    printer.print(masked.parts[number].body);
    gaps += printer.gaps();
    layouts.insert(printer.layouts().begin(), printer.layouts().end());
    out.outdent();
  }
  return {comments("#", heading_of(kernel)) + definition_of(kernel, signature, layouts) +
              out.text() + entry_in_layouts(signature, layouts),
          gaps};
}

}  // namespace logos::spyre
