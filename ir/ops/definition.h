// What an op's definition is made of. An op is a struct of its attributes, with these members:
//
//   name, attributes      how it is printed
//   verify                its type rule
//   evaluate              its value in float64, which shares no code with the kernels
//   reads                 how it reads each operand, from which fusion is derived
//   kTraits               what kind of op it is
//   body                  its items as a formula, from which tiles and kernels are derived
//   simplified            an equal and better form
//   bounds                of its items, if they are Ints
//   index_uses, row_uses  what must be in range before a kernel runs
//   reads_a_scalar        whether an attribute is given at run time
//
// All but `name` and `verify` may be left out; ir/graph.cpp has the defaults.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/interval.h"
#include "ir/shape.h"
#include "ir/tensor.h"

namespace logos {

using NodeId = int;

struct Check;
struct Evaluation;
struct Graph;
class GraphBuilder;
struct Node;

struct Traits {
  bool is_leaf = false;
  bool only_moves = false;        ///< Its items are some of its first operand's.
  bool is_a_store = false;        ///< It computes nothing, but says where or how a value is stored.
  bool is_costly = false;         ///< It is too expensive to recompute, so it anchors a task.
  bool is_recurrent = false;      ///< It overwrites its last operand, and a StateAfter follows it.
  bool is_second_result = false;  ///< It is an extra output of the node before it.
  bool is_unique = false;         ///< Two such nodes are never merged, even if they look equal.
  bool takes_any_width = false;   ///< A last axis may be a run-time size.
};

/// What a tile of an op needs of one operand.
struct Read {
  enum Kind : uint8_t {
    Item,      ///< The same tile, which may be broadcast.
    Matrix,    ///< The same rows and columns, under another shape.
    Run,       ///< All of one of `parts` equal runs of columns, at once.
    Segment,   ///< The same, but it may be read a piece at a time, and again.
    Parts,     ///< Rectangles of the op's choosing, each within one of `parts` runs.
    Anywhere,  ///< Any items at all, as its body says.
    Address,   ///< As Parts, but read by so many tasks that only a view may be fused.
    Memory,    ///< It must have been stored.
  };
  Kind kind = Memory;
  bool is_in_own_row = false;  ///< Row r of the op needs row r of the operand, and no other.
  int64_t parts = 1;
};

/// An operand whose items must be from 1 to `count`.
struct IndexUse {
  size_t operand;
  Position count;
  std::string_view noun;
  bool are_pages = false;  ///< Only those that a query reaches must be.
};

/// `count` rows from `first`, which counts from 0, must lie among the first `rows` of `table`.
struct RowUse {
  NodeId table;
  Position first;
  Position count;
  Position rows;
  std::string_view verb;
};

using BoundsOf = std::function<Interval(NodeId)>;

namespace op {

enum class Reduction : uint8_t { Sum, Max };

constexpr Pointwise function_of(Reduction reduction) {
  return reduction == Reduction::Sum ? Pointwise::Add : Pointwise::Max;
}

}  // namespace op
}  // namespace logos
