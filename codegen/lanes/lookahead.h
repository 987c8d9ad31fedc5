// Software pipelining for a loop of matrix multiplications, such as attention's. The queries are
// copied to shared memory once, before the loop, and each iteration copies the keys and values of
// the next.
#pragma once

#include <functional>
#include <set>

#include "codegen/lanes/fragments.h"

namespace logos::lanes {

class Lookahead {
 public:
  using ScalarSource = std::function<Value(tile::ValueId)>;

  /// Writes the loop's prologue, and adds to `staged` the operands that it will copy.
  Lookahead(Tiles& tiles, const tile::Instruction& loop, int64_t workspace_bytes,
            ScalarSource compute, StagedSides& staged);

  void begin_pass(Value index);
  void end_pass() const;

 private:
  void choose_sides(int64_t workspace_bytes);
  bool is_inside(tile::ValueId id) const;
  bool can_copy_ahead(const Product& product, Side side) const;
  void copy_for(Value index, Value slot);

  Tiles& tiles_;
  Builder& builder_;
  const tile::Loop& loop_;
  Value begin_;
  Value end_;
  ScalarSource compute_;
  StagedSides& staged_;
  std::set<tile::ValueId> foreseen_;  ///< The loop's scalars that follow from its index alone.
  std::vector<StagedSide*> moving_;
};

}  // namespace logos::lanes
