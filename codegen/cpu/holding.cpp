#include "codegen/cpu/holding.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/formats.h"

namespace logos::cpu {
namespace {

using tile::ValueId;

constexpr int64_t kMostRowsAcrossLanes = 8;

/// In place of the one loop that evaluates a tile: it would be evaluated more than once.
constexpr ValueId kRepeated = -2;

/// Walks a part backwards, so that a tile is met after all its users.
class Holding {
 public:
  Holding(const tile::Kernel& kernel, const tile::Part& part)
      : kernel_(kernel),
        part_(part),
        held_(part.values.size()),
        evaluator_(part.values.size(), kNone),
        deepest_use_(part.values.size(), 0) {}

  std::vector<bool> run() && {
    walk(part_.body, 0);
    return std::move(held_);
  }

 private:
  void use(ValueId id, ValueId evaluator, int depth) {
    evaluator_[id] = evaluator_[id] == kNone || evaluator_[id] == evaluator ? evaluator : kRepeated;
    deepest_use_[id] = std::max(deepest_use_[id], depth);
  }

  bool must_hold(ValueId id, int depth) const {
    const tile::Instruction& instruction = part_[id];
    if (instruction.is<tile::Reduce, tile::Dot, tile::Concat>()) return true;
    // A later store must not reach a tile that was loaded before it.
    if (const auto* load = std::get_if<tile::Load>(&instruction.op))
      return stored_later_.contains(load->buffer);
    return instruction.is<tile::Apply>() && instruction.type.element != tile::Element::Bool &&
           (evaluator_[id] == kRepeated || deepest_use_[id] > depth);
  }

  /// A Dot reads its sides from memory: the left as Reals, and the right along its rows.
  void place_dot_operands(const tile::Instruction& dot) {
    const ValueId left = dot.operands[0];
    const auto* load = std::get_if<tile::Load>(&part_[left].op);
    const bool is_real =
        load != nullptr && kernel_.buffers[load->buffer].layout.dtype == DType::F32;
    if (!is_real && !multiplies_bytes(kernel_, part_, dot)) held_[left] = true;
    if (has_block_weights(kernel_, part_, dot)) return;

    const ValueId right =
        sums_across_lanes(part_, dot) ? part_[dot.operands[1]].operands[0] : dot.operands[1];
    if (!part_[right].is<tile::Load>() || block_layout_of(kernel_, part_[right]) != nullptr)
      held_[right] = true;
  }

  void walk(const std::vector<ValueId>& block, int depth) {
    for (const ValueId id : std::views::reverse(block)) {
      const tile::Instruction& instruction = part_[id];
      if (const auto* loop = std::get_if<tile::Loop>(&instruction.op)) {
        for (const ValueId carried : loop->carried) held_[carried] = true;
        for (const ValueId next : loop->next) held_[next] = true;
        walk(loop->body, depth + 1);
      }
      if (const auto* store = std::get_if<tile::Store>(&instruction.op))
        stored_later_.insert(store->buffer);
      if (instruction.is<tile::Dot>()) place_dot_operands(instruction);
      if (!instruction.type.is_scalar && must_hold(id, depth)) held_[id] = true;

      const bool evaluates = held_[id] || instruction.is<tile::Store, tile::Loop, tile::Extract>();
      for (const ValueId operand : instruction.operands) {
        const tile::Type& type = part_[operand].type;
        const bool repeats =
            instruction.is<tile::Apply, tile::Broadcast>() &&
            (type.rows != instruction.type.rows || type.cols != instruction.type.cols);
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
  std::vector<bool> held_;
  std::vector<ValueId>
      evaluator_;  ///< The held tile, store or loop in whose loop each is computed.
  std::vector<int> deepest_use_;
  std::set<int> stored_later_;  ///< The buffers that the walk, from the end, has seen stored to.
};

}  // namespace

std::vector<bool> held_tiles(const tile::Kernel& kernel, const tile::Part& part) {
  return Holding(kernel, part).run();
}

bool sums_across_lanes(const tile::Part& part, const tile::Instruction& dot) {
  const tile::Instruction& right = part[dot.operands[1]];
  return right.is<tile::Transpose>() && dot.type.rows.size <= kMostRowsAcrossLanes &&
         right.type.rows.size > 1;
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
  const tile::Instruction& left = part[dot.operands[0]];
  const Layout* layout = block_layout_of(kernel, left);
  return layout != nullptr && layout->dtype == DType::Q8_0 && layout->panel_width == 0 &&
         layout->cols == left.type.cols.size && has_block_weights(kernel, part, dot);
}

}  // namespace logos::cpu
