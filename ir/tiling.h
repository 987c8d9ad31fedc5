// Works out how a body can be computed a tile at a time, from how its indices change across a tile.
#pragma once

#include <map>
#include <numeric>

#include "ir/body.h"

namespace logos {

/// The stride of an Int from one item of a tile to the next, or nothing if it is not constant.
using Pace = std::optional<int64_t>;

/// The variables that change along one of a tile's two axes, by slot.
using Motion = std::map<int, Pace>;

Motion one_at_a_time(Variables variables);
Variables variables_in(const Motion& motion);

/// The kinds of load that a target supports.
enum class Addressing : uint8_t {
  Rectangles,  ///< Only consecutive rows and columns, all within the buffer.
  Any,         ///< Strided, masked and gathered loads as well.
};

/// Analyses the part of a body below `root`, while some variables change along one axis of a tile.
class Tiling {
 public:
  /// Where it pays, tiles are kept within runs in which an index such as (c - 1) // n is constant.
  /// The run's length must divide `length`, so 0 allows any run and 1 allows none.
  Tiling(const Graph& body, NodeId root, const Motion& motion, Addressing addressing,
         int64_t length = 0);

  /// 0 if any tile will do. Otherwise a tile must stay within an aligned run of this many.
  int64_t granule() const { return granule_; }

  /// The stride of a node that is part of an index.
  Pace step(NodeId index) const { return steps_[index]; }

  /// The cost of one item's loads, where a contiguous load costs 1 and a repeated value 0.
  int64_t cost() const { return cost_; }

  /// Whether some index changes along both axes of the tile, which no rectangular load can do.
  bool conflicts_with(const Tiling& other) const;

 private:
  Pace step_of(NodeId id, const Motion& motion);
  Pace step_of_division(const Node& node, int64_t dividend, const Motion& motion);
  void account_for_item(const Node& node);
  void require_runs_of(int64_t count) { granule_ = std::gcd(granule_, count); }

  const Graph& body_;
  Addressing addressing_;
  int64_t length_;
  std::vector<Variables> read_;
  std::vector<Pace> steps_;
  std::vector<NodeId> indices_;
  int64_t granule_ = 0;
  int64_t cost_ = 0;
};

/// Whether tiles of any size suit both motions at once.
bool tiles_freely(const Graph& body, NodeId root, const Motion& rows, const Motion& cols,
                  Addressing addressing = Addressing::Rectangles);

/// A term that is left * right * the rest, and whose sum is therefore a matrix multiplication.
struct Factors {
  std::vector<NodeId> left{};   ///< These do not move along the columns,
  std::vector<NodeId> right{};  ///< and these not along the rows.

  /// These are the same in every term, and are applied to the sum by Multiply or Divide.
  std::vector<std::pair<Pointwise, NodeId>> outer{};
};

/// Folds that stand directly within each other, and the best way to compute them for a tile.
struct Nest {
  enum class Way : uint8_t {
    Product,  ///< The last fold is the depth of a matrix multiplication.
    Across,   ///< The last fold's terms lie along a tile's columns, which are then reduced.
    Along,    ///< A term at a time, for the whole tile.
  };

  std::vector<NodeId> folds{};  ///< As loops, the outermost first.
  NodeId term = kNone;
  Way way = Way::Along;
  Factors factors{};
};

/// Across is a way only if one of the tile's axes is free, or `may_drop_rows`.
Nest nest_at(const Graph& body, NodeId fold, const Motion& rows, const Motion& cols,
             Addressing addressing, bool may_drop_rows = false);

/// The `length` to give `Tiling` for the columns of a result.
inline int64_t length_to_cut(const TensorType& type) {
  return type.from_end(1).is_fixed() ? type.cols() : 1;
}

/// The tiles in which a node with a body can be computed. Axes are numbered from the end.
struct BodyTiles {
  int64_t column_runs = 1;  ///< A tile stays within one of this many equal runs of columns,
  std::map<int, int64_t> granules{};  ///< and, on each of these axes, within a run of so many.
  int row_axis = 0;                   ///< For a tile's rows; 0 if any will do.
  int turning_axis = 0;  ///< If not 0, its loads run along this axis, and not along the columns.
  bool has_fold = false;
  Nest::Way way = Nest::Way::Along;  ///< For its most expensive nest.
};
BodyTiles tiles_of(const Node& node, Addressing addressing);

}  // namespace logos
