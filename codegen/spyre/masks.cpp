#include "codegen/spyre/masks.h"

#include <map>
#include <tuple>

#include "codegen/reductions.h"
#include "codegen/spyre/chip.h"

namespace logos::spyre {
namespace {

using namespace tile;

class Masker {
 public:
  explicit Masker(Part& part) : part_(part) {}

  void run() {
    const std::vector<ValueId> body = rewrite(part_.body);
    part_.body.clear();
    for (const auto& [axis, iota] : iotas_) part_.body.push_back(iota);
    part_.body.insert(part_.body.end(), body.begin(), body.end());
  }

 private:
  using AxisKey = std::pair<Direction, Axis>;

  /// A block under construction, and the masks that it has computed.
  struct Scope {
    std::vector<ValueId> body;
    std::map<AxisKey, ValueId> masks;
    std::map<std::tuple<ValueId, Direction, Primitive>, ValueId> masked;
  };

  std::vector<ValueId> rewrite(const std::vector<ValueId>& body) {
    Scope scope;
    for (const ValueId id : body) {
      Instruction instruction = part_[id];  // A copy, because new values move the old ones.
      std::vector<ValueId>& operands = instruction.operands;
      if (auto* loop = std::get_if<Loop>(&instruction.op)) {
        loop->body = rewrite(loop->body);
      } else if (const auto* reduce = std::get_if<Reduce>(&instruction.op)) {
        operands[0] = masked(scope, operands[0], Direction::Cols, reduce->primitive);
      } else if (instruction.is<Dot>()) {
        // Both sides, since zero times a NaN is a NaN.
        operands[0] = masked(scope, operands[0], Direction::Cols, Primitive::Add);
        operands[1] = masked(scope, operands[1], Direction::Rows, Primitive::Add);
      }
      part_.values[id] = std::move(instruction);
      scope.body.push_back(id);
    }
    return scope.body;
  }

  ValueId masked(Scope& scope, ValueId value, Direction direction, Primitive combine) {
    const Type type = part_[value].type;
    const Axis axis = direction == Direction::Rows ? type.rows : type.cols;
    if (axis.count == kNone && axis.size == lanes_of(axis)) return value;

    const auto [known, is_new] = scope.masked.try_emplace({value, direction, combine});
    if (!is_new) return known->second;
    const ValueId exists = mask(scope, direction, axis);
    const ValueId identity = add(scope, {identity_of(combine), {}, {type.element}});
    return known->second = add(scope, {Apply{Primitive::Select}, {exists, value, identity}, type});
  }

  /// True in the lanes of the axis that exist.
  ValueId mask(Scope& scope, Direction direction, Axis axis) {
    const auto [known, is_new] = scope.masks.try_emplace({direction, axis});
    if (!is_new) return known->second;

    const ValueId lanes = iota(direction, {lanes_of(axis)});
    const ValueId extent =
        axis.count != kNone ? axis.count : add(scope, {Constant{.integer = axis.size}, {}, {}});
    Type type = part_[lanes].type;
    type.element = Element::Bool;
    return known->second = add(scope, {Apply{Primitive::Less}, {lanes, extent}, type});
  }

  /// These stand at the top of the part, outside every loop.
  ValueId iota(Direction direction, Axis axis) {
    const auto [known, is_new] = iotas_.try_emplace({direction, axis});
    if (is_new) {
      Type type{.is_scalar = false};
      (direction == Direction::Rows ? type.rows : type.cols) = axis;
      known->second = define({Iota{direction}, {}, type});
    }
    return known->second;
  }

  ValueId add(Scope& scope, Instruction instruction) {
    return scope.body.emplace_back(define(std::move(instruction)));
  }

  ValueId define(Instruction instruction) {
    part_.values.push_back(std::move(instruction));
    return static_cast<ValueId>(part_.values.size()) - 1;
  }

  Part& part_;
  std::map<AxisKey, ValueId> iotas_;
};

}  // namespace

Kernel with_masks(Kernel kernel) {
  for (Part& part : kernel.parts) Masker(part).run();
  return kernel;
}

}  // namespace logos::spyre
