#include "codegen/cpu/holding.h"

#include <algorithm>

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
    if (instruction.is<tile::Load>())
      return kernel_.buffers[instruction.as<tile::Load>().buffer].written;
    return instruction.is<tile::Apply>() && instruction.type.element != tile::Element::Bool &&
           (evaluator_[id] == kRepeated || deepest_use_[id] > depth);
  }

  /// A Dot reads its sides from memory: the left as Reals, and the right along its rows.
  void place_dot_operands(const tile::Instruction& dot) {
    for (const int side : {0, 1}) {
      ValueId id = dot.operands[side];
      if (side == 1 && sums_across_lanes(part_, dot)) id = part_[id].operands[0];
      const auto* load = std::get_if<tile::Load>(&part_[id].op);
      held_[id] = held_[id] || load == nullptr ||
                  (side == 0 && kernel_.buffers[load->buffer].layout.dtype != DType::F32);
    }
  }

  void walk(const std::vector<ValueId>& block, int depth) {
    for (auto place = block.rbegin(); place != block.rend(); ++place) {
      const ValueId id = *place;
      const tile::Instruction& instruction = part_[id];
      if (const auto* loop = std::get_if<tile::Loop>(&instruction.op)) {
        for (const ValueId carried : loop->carried) held_[carried] = true;
        for (const ValueId next : loop->next) held_[next] = true;
        walk(loop->body, depth + 1);
      }
      if (instruction.is<tile::Dot>()) place_dot_operands(instruction);
      if (!instruction.type.is_scalar && must_hold(id, depth)) held_[id] = true;

      const bool evaluates = held_[id] || instruction.is<tile::Store, tile::Loop>();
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

}  // namespace logos::cpu
