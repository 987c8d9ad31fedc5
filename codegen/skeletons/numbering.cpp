#include "codegen/skeletons/numbering.h"

#include <algorithm>
#include <map>
#include <set>

namespace logos::tile {
namespace {

class Numbering {
 public:
  explicit Numbering(const Part& part)
      : old_(part),
        new_id_(part.values.size(), kNone),
        home_(part.values.size()),
        loop_of_(part.values.size(), kNone) {}

  Part run() && {
    survey(old_.body, kTop);
    place_block(old_.body);
    out_.body = std::move(blocks_[kTop]);
    return std::move(out_);
  }

 private:
  /// Blocks are known by the loop that holds them.
  static constexpr ValueId kTop = kNone;

  void survey(const std::vector<ValueId>& block, ValueId owner) {
    for (const ValueId id : block) {
      home_[id] = owner;
      if (const auto* store = std::get_if<Store>(&old_[id].op)) stored_.insert(store->buffer);
      const auto* loop = std::get_if<Loop>(&old_[id].op);
      if (loop == nullptr) continue;
      for (const ValueId carried : loop->carried) loop_of_[carried] = id;
      survey(loop->body, id);
    }
  }

  bool has_effects(ValueId id) const {
    const Instruction& instruction = old_[id];
    if (const auto* loop = std::get_if<Loop>(&instruction.op)) {
      return std::ranges::any_of(loop->body, [&](ValueId inner) { return has_effects(inner); });
    }
    return instruction.is<Store>() ||
           (instruction.is<Load>() && stored_.contains(instruction.as<Load>().buffer));
  }

  void place_block(const std::vector<ValueId>& block) {
    for (const ValueId id : block) {
      if (has_effects(id)) place(id);
    }
  }

  ValueId number(ValueId id, Instruction instruction) {
    for (Axis* axis : {&instruction.type.rows, &instruction.type.cols}) {
      if (axis->count != kNone) axis->count = place(axis->count);
    }
    out_.values.push_back(std::move(instruction));
    return new_id_[id] = static_cast<ValueId>(out_.values.size()) - 1;
  }

  ValueId place(ValueId id) {
    if (new_id_[id] != kNone) return new_id_[id];
    if (loop_of_[id] != kNone) {
      place(loop_of_[id]);
      return new_id_[id];
    }
    Instruction instruction = old_[id];
    for (ValueId& operand : instruction.operands) operand = place(operand);
    if (auto* loop = std::get_if<Loop>(&instruction.op)) {
      loop->index = number(loop->index, old_[loop->index]);
      for (ValueId& carried : loop->carried) carried = number(carried, old_[carried]);
      place_block(loop->body);
      for (ValueId& next : loop->next) next = place(next);
      loop->body = std::move(blocks_[id]);
    }
    const ValueId placed = number(id, std::move(instruction));
    blocks_[home_[id]].push_back(placed);
    return placed;
  }

  const Part& old_;
  Part out_;
  std::vector<ValueId> new_id_;
  std::vector<ValueId> home_;
  std::vector<ValueId> loop_of_;  ///< Of a carried value.
  std::set<int> stored_;
  std::map<ValueId, std::vector<ValueId>> blocks_;
};

}  // namespace

Part renumbered(const Part& part) { return Numbering(part).run(); }

}  // namespace logos::tile
