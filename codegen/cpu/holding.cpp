#include "codegen/cpu/holding.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "codegen/cpu/panel_dot.h"
#include "ir/formats.h"

namespace logos::cpu {
namespace {

using tile::ValueId;

constexpr int64_t kMostRowsAcrossLanes = 8;

/// In place of the one loop that evaluates a tile: it would be evaluated more than once.
constexpr ValueId kRepeated = -2;

/// Whether an Int scalar is known to be a multiple of `unit`.
bool is_multiple(const tile::Part& part, ValueId id, int64_t unit) {
  const tile::Instruction& value = part[id];
  if (value.is<tile::Constant>()) return value.as<tile::Constant>().integer % unit == 0;
  if (!value.is<tile::Apply>()) return false;
  const auto is_one = [&](ValueId operand) { return is_multiple(part, operand, unit); };
  switch (value.as<tile::Apply>().primitive) {
    case tile::Primitive::Multiply: return std::ranges::any_of(value.operands, is_one);
    case tile::Primitive::Add:
    case tile::Primitive::Remainder: return std::ranges::all_of(value.operands, is_one);
    default: return false;
  }
}

/// Whether a tile is whole runs of Q8_0 rows: one load, or a load for each row, as an expert's are.
bool is_of_whole_runs(const tile::Kernel& kernel, const tile::Part& part,
                      const tile::Instruction& tile) {
  if (tile.is<tile::Concat>()) {
    return tile.as<tile::Concat>().direction == tile::Direction::Rows &&
           std::ranges::all_of(tile.operands, [&](ValueId row) {
             return part[row].type.rows.size == 1 && is_of_whole_runs(kernel, part, part[row]);
           });
  }
  const Layout* layout = block_layout_of(kernel, tile);
  return layout != nullptr && layout->dtype == DType::Q8_0 && layout->panel_width == 0 &&
         (layout->cols == tile.type.cols.size || is_multiple(part, tile.operands[1], kRun));
}

/// Walks a part backwards, so that a tile is met after all its users.
class Holding {
 public:
  Holding(const tile::Kernel& kernel, const tile::Part& part, const Processor& processor)
      : kernel_(kernel),
        part_(part),
        processor_(processor),
        held_(part.values.size()),
        evaluator_(part.values.size(), kNone),
        deepest_use_(part.values.size(), 0),
        steps_left_(part.values.size()) {}

  std::vector<bool> run() && {
    walk(part_.body, 0);
    return std::move(held_);
  }

 private:
  void use(ValueId id, ValueId evaluator, int depth) {
    evaluator_[id] = evaluator_[id] == kNone || evaluator_[id] == evaluator ? evaluator : kRepeated;
    deepest_use_[id] = std::max(deepest_use_[id], depth);
  }

  /// A later store must not reach a loaded tile before the one loop that reads it has done so. That
  /// loop may be the store's own, if each item goes back to where it came from.
  bool is_overwritten_too_soon(ValueId id, int depth) const {
    const tile::Instruction& load = part_[id];
    const auto next = next_store_.find(load.as<tile::Load>().buffer);
    if (next == next_store_.end()) return false;
    const ValueId reader = evaluator_[id];
    if (block_layout_of(kernel_, load) != nullptr || reader == kNone || reader == kRepeated ||
        deepest_use_[id] > depth || moved_.contains(id))
      return true;
    if (reader != next->second) return steps_left_[reader] < steps_left_[next->second];
    const tile::Instruction& store = part_[reader];
    return store.as<tile::Store>().strides || store.operands[0] != load.operands[0] ||
           store.operands[1] != load.operands[1];
  }

  bool is_read_only_as_bytes(ValueId id) const {
    return is_of_whole_runs(kernel_, part_, part_[id]) &&
           std::ranges::all_of(part_.values, [&](const tile::Instruction& user) {
             return std::ranges::count(inputs_of(user), id) == 0 ||
                    (user.is<tile::Dot>() && multiplies_bytes(kernel_, part_, user) &&
                     std::ranges::count(user.operands | std::views::drop(1), id) == 0);
           });
  }

  bool must_hold(ValueId id, int depth) const {
    const tile::Instruction& instruction = part_[id];
    if (instruction.is<tile::Concat>()) return !is_read_only_as_bytes(id);
    if (instruction.is<tile::Reduce, tile::Dot>()) return true;
    const tile::Type& type = instruction.type;
    const bool is_line = (type.rows.size == 1) != (type.cols.size == 1);
    const bool is_repeated_line = is_line && evaluator_[id] == kRepeated;
    if (type.element == tile::Element::Bool)
      return instruction.is<tile::Apply>() && is_repeated_line;
    if (instruction.is<tile::Transpose>())
      return is_turned_in_squares(instruction.type) && !read_in_place_.contains(id);
    if (instruction.is<tile::Gather>())
      return !is_strided_load(part_, instruction) && !read_in_place_.contains(id) &&
             (deepest_use_[id] > depth || is_repeated_line);
    if (instruction.is<tile::Load>()) return is_overwritten_too_soon(id, depth);
    return instruction.is<tile::Apply>() &&
           (evaluator_[id] == kRepeated || deepest_use_[id] > depth);
  }

  /// Whether the processor takes both sides as they are, in BF16.
  bool multiplies_pairs(const tile::Instruction& dot) const {
    const auto layout = [&](int side) {
      const auto* load = std::get_if<tile::Load>(&part_[dot.operands[side]].op);
      return load != nullptr ? kernel_.buffers[load->buffer].layout : Layout{};
    };
    const tile::Axis& depth = part_[dot.operands[0]].type.cols;
    return processor_.has_bf16_dot && dot.type.rows.size >= kFewestPanelRows &&
           layout(0).dtype == DType::BF16 && layout(0).panel_width == 0 &&
           layout(1).dtype == DType::BF16 && layout(1).panel_width != 0 &&
           !held_[dot.operands[1]] && depth.count == kNone && depth.size % 2 == 0;
  }

  /// Whether a tile's Reals are at a column of offsets plus a row of them.
  bool is_found_by_offsets(const tile::Instruction& tile) const {
    const auto* gather = std::get_if<tile::Gather>(&tile.op);
    if (gather == nullptr || tile.operands.size() > 1 || gather->strides.down != 0 ||
        gather->strides.across != 0 || kernel_.buffers[gather->buffer].layout.dtype != DType::F32)
      return false;
    const tile::Instruction& sum = part_[tile.operands[0]];
    if (!sum.is<tile::Apply>() || sum.as<tile::Apply>().primitive != tile::Primitive::Add)
      return false;
    const tile::Type& column = part_[sum.operands[0]].type;
    const tile::Type& row = part_[sum.operands[1]].type;
    return column.rows.size > 1 && column.cols.size == 1 && row.rows.size == 1 && row.cols.size > 1;
  }

  /// A Dot reads its sides from memory: the left mostly as Reals, and the right along its rows.
  void place_dot_operands(const tile::Instruction& dot) {
    const ValueId left = dot.operands[0];
    const tile::Instruction& source = part_[left];
    const int buffer = source.is<tile::Load>()          ? source.as<tile::Load>().buffer
                       : is_strided_load(part_, source) ? source.as<tile::Gather>().buffer
                                                        : kNone;
    const bool has_blocks = has_block_weights(kernel_, part_, dot);
    const bool is_real = buffer != kNone && kernel_.buffers[buffer].layout.dtype == DType::F32 &&
                         (source.is<tile::Load>() || !has_blocks);
    if (is_found_by_offsets(source) && !has_blocks && !sums_across_lanes(part_, dot)) {
      read_in_place_.insert(left);
      for (const ValueId offsets : part_[source.operands[0]].operands) held_[offsets] = true;
    } else if (!is_real && !multiplies_bytes(kernel_, part_, dot) && !multiplies_pairs(dot)) {
      held_[left] = true;
    }
    if (has_blocks) return;
    ValueId right = dot.operands[1];
    if (sums_across_lanes(part_, dot) || turns_by_slabs(kernel_, part_, dot, processor_)) {
      read_in_place_.insert(right);
      right = part_[right].operands[0];
    }
    const tile::Instruction& other = part_[right];
    const bool has_rows = other.is<tile::Load>() ? block_layout_of(kernel_, other) == nullptr
                                                 : is_strided_load(part_, other) &&
                                                       other.as<tile::Gather>().strides.across == 1;
    if (!has_rows) held_[right] = true;
  }

  void walk(const std::vector<ValueId>& block, int depth) {
    for (const ValueId id : std::views::reverse(block)) {
      const tile::Instruction& instruction = part_[id];
      if (const auto* loop = std::get_if<tile::Loop>(&instruction.op)) {
        for (const ValueId carried : loop->carried) held_[carried] = true;
        for (const ValueId next : loop->next) held_[next] = true;
        walk(loop->body, depth + 1);
      }
      steps_left_[id] = ++steps_;
      if (const auto* store = std::get_if<tile::Store>(&instruction.op))
        next_store_[store->buffer] = id;
      if (instruction.is<tile::Dot>()) place_dot_operands(instruction);
      if (!instruction.type.is_scalar && must_hold(id, depth)) held_[id] = true;
      if (instruction.is<tile::Gather>() && read_in_place_.contains(id) && !held_[id]) continue;

      const bool evaluates = held_[id] || instruction.is<tile::Store, tile::Loop, tile::Extract>();
      for (const ValueId operand : instruction.operands) {
        const tile::Type& type = part_[operand].type;
        const bool repeats =
            instruction.is<tile::Apply, tile::Broadcast, tile::Gather>() &&
            (type.rows != instruction.type.rows || type.cols != instruction.type.cols);
        if (!instruction.is<tile::Apply, tile::Store>() || (!evaluates && moved_.contains(id)))
          moved_.insert(operand);
        use(operand,
            repeats     ? kRepeated
            : evaluates ? id
                        : evaluator_[id],
            evaluates ? depth : deepest_use_[id]);
      }
    }
  }

  const tile::Kernel& kernel_;
  const tile::Part& part_;
  const Processor& processor_;
  std::vector<bool> held_;
  std::vector<ValueId>
      evaluator_;  ///< The held tile, store or loop in whose loop each is computed.
  std::vector<int> deepest_use_;
  std::set<ValueId> read_in_place_;    ///< Transposes and Gathers whose source a Dot reads instead.
  std::set<ValueId> moved_;            ///< The tiles that are not only read item by item.
  std::map<int, ValueId> next_store_;  ///< By buffer: the store that the walk saw last.
  std::vector<int> steps_left_;        ///< From each instruction to the part's end.
  int steps_ = 0;
};

}  // namespace

std::vector<bool> held_tiles(const tile::Kernel& kernel, const tile::Part& part,
                             const Processor& processor) {
  return Holding(kernel, part, processor).run();
}

bool updates_in_place(const tile::Part& part, const std::vector<bool>& held, const tile::Loop& loop,
                      size_t which) {
  const ValueId carried = loop.carried[which];
  const ValueId next = loop.next[which];
  if (!part[next].is<tile::Apply, tile::Dot>() || std::ranges::count(loop.body, next) == 0 ||
      std::ranges::count(loop.next, next) > 1 || std::ranges::count(loop.next, carried) > 0) {
    return false;
  }
  // Count the reads that are made for the same element, and then all reads.
  int64_t reads = 0;
  std::set<ValueId> seen;
  for (std::vector pending{next}; !pending.empty();) {
    const tile::Instruction& user = part[pending.back()];
    pending.pop_back();
    for (const ValueId operand : std::span(user.operands).subspan(user.is<tile::Dot>() ? 2 : 0)) {
      reads += operand == carried ? 1 : 0;
      const bool is_inline = part[operand].is<tile::Apply>() && !held[operand] &&
                             part[operand].type.element != tile::Element::Bool;
      if (is_inline && seen.insert(operand).second) pending.push_back(operand);
    }
  }
  for (std::vector pending = loop.body; !pending.empty();) {
    const tile::Instruction& user = part[pending.back()];
    pending.pop_back();
    reads -= std::ranges::count(user.operands, carried);
    if (const auto* inner = std::get_if<tile::Loop>(&user.op)) {
      reads -= std::ranges::count(inner->next, carried);
      pending.insert(pending.end(), inner->body.begin(), inner->body.end());
    }
  }
  return reads == 0;
}

bool sums_across_lanes(const tile::Part& part, const tile::Instruction& dot) {
  const tile::Instruction& right = part[dot.operands[1]];
  return right.is<tile::Transpose>() && dot.type.rows.size <= kMostRowsAcrossLanes &&
         right.type.rows.size > 1;
}

bool turns_by_slabs(const tile::Kernel& kernel, const tile::Part& part,
                    const tile::Instruction& dot, const Processor& processor) {
  constexpr int64_t kLeastDepth = 128;
  const tile::Instruction& right = part[dot.operands[1]];
  if (!right.is<tile::Transpose>() || dot.type.rows.size < kFewestPanelRows ||
      dot.type.cols.size <= processor.lanes || right.type.rows.size < kLeastDepth) {
    return false;
  }
  const auto* load = std::get_if<tile::Load>(&part[right.operands[0]].op);
  if (load == nullptr) return false;
  const Layout& layout = kernel.buffers[load->buffer].layout;
  return layout.panel_width == 0 && block_format(layout.dtype) == nullptr;
}

bool is_strided_load(const tile::Part& part, const tile::Instruction& tile) {
  return tile.is<tile::Gather>() && tile.operands.size() == 1 &&
         part[tile.operands[0]].type.is_scalar;
}

bool is_turned_in_squares(const tile::Type& type) {
  constexpr int64_t kSmallestSide = 8;
  return std::min(type.rows.size, type.cols.size) >= kSmallestSide;
}

bool takes_whole_rows(const tile::Kernel& kernel, const tile::Part& part,
                      const tile::Instruction& load) {
  const int buffer = load.as<tile::Load>().buffer;
  int64_t cols = 0;
  for (const tile::Instruction& other : part.values) {
    if (other.is<tile::Load>() && other.as<tile::Load>().buffer == buffer &&
        other.operands[0] == load.operands[0])
      cols += other.type.cols.size;
  }
  return cols > load.type.cols.size && cols == kernel.buffers[buffer].layout.cols;
}

const Layout* block_layout_of(const tile::Kernel& kernel, const tile::Instruction& tile) {
  if (!tile.is<tile::Load>()) return nullptr;
  const Layout& layout = kernel.buffers[tile.as<tile::Load>().buffer].layout;
  return block_format(layout.dtype) != nullptr ? &layout : nullptr;
}

bool has_block_weights(const tile::Kernel& kernel, const tile::Part& part,
                       const tile::Instruction& dot) {
  const Layout* weights = block_layout_of(kernel, part[dot.operands[1]]);
  return weights != nullptr && weights->panel_width != 0;
}

bool multiplies_bytes(const tile::Kernel& kernel, const tile::Part& part,
                      const tile::Instruction& dot) {
  return is_of_whole_runs(kernel, part, part[dot.operands[0]]) &&
         has_block_weights(kernel, part, dot);
}

}  // namespace logos::cpu
