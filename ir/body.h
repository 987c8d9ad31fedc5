// A body: a graph of single numbers that fills a hole in its op's skeleton. It has Input, Number,
// Map, Item, Fold and RunTime nodes, all 1 by 1, and its Inputs are the variables below.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// The Input slots of a body. All but the score are Ints that count from 1.
namespace variable {
inline constexpr int kRow = 0;     ///< Of the result.
inline constexpr int kColumn = 1;  ///< Of a Formula's or a RowLoop's result.
inline constexpr int kItem = 2;    ///< The column of a RowLoop's state.
inline constexpr int kScore = 3;
inline constexpr int kHead = 4;
inline constexpr int kQuery = 5;  ///< Its position.
inline constexpr int kKey = 6;
inline constexpr int kFirstCounter = 7;  ///< Each Fold has a slot of its own from here on.
inline constexpr int kCount = 64;
}  // namespace variable

/// A bit for each slot.
using Variables = uint64_t;
constexpr Variables only(int slot) { return Variables{1} << static_cast<unsigned>(slot); }

/// The result of this name, or kNone. `body` may be null.
NodeId result_named(const Graph* body, std::string_view name);

/// For each node, the variables that its value depends on.
std::vector<Variables> variables_read(const Graph& body);

/// Adds nodes to a body.
class BodyBuilder {
 public:
  explicit BodyBuilder(Graph& body) : body_(body) {}

  NodeId variable(int slot);
  NodeId integer(int64_t value);
  NodeId run_time(const Position& value);
  NodeId item(const op::Item& item, Kind kind, NodeId row, NodeId column);

  /// Int if the function and all its operands allow.
  NodeId map(Pointwise function, const std::vector<NodeId>& operands);

 private:
  Graph& body_;
};

/// How part of a body can be computed a tile at a time, while some variables advance along one of
/// the tile's axes. Every Item must then be one run of a row or a column, or a single item.
class Tiling {
 public:
  Tiling(const Graph& body, NodeId root, Variables moving, bool is_index = false);

  /// 0 if any tile will do. Otherwise a tile must stay within an aligned run of this many, as it
  /// must for the index (c - 1) // 64 to stand still.
  int64_t granule() const { return granule_; }

  /// Whether an index advances with the variables, and does not stand still.
  bool advances(NodeId index) const { return steps_[index] == 1; }

  /// Whether one index advances with both, so that they cannot be the two axes of a tile.
  bool conflicts_with(const Tiling& other) const;

 private:
  std::optional<int64_t> step_of(NodeId id, const std::vector<Variables>& read, Variables moving);
  void require_runs_of(int64_t count);

  const Graph& body_;
  std::vector<std::optional<int64_t>> steps_;  ///< Of each Int, for one step of the variables.
  std::vector<NodeId> indices_;
  int64_t granule_ = 0;
};

/// Whether tiles of any size suit both variables at once. `rows` may be empty.
bool tiles_freely(const Graph& body, NodeId root, Variables rows, Variables cols);

/// A sum of products that is a matrix product: the left factor has no columns, and the right no
/// rows.
struct Factors {
  NodeId left;
  NodeId right;
};
std::optional<Factors> matrix_product(const Graph& body, NodeId fold, Variables rows,
                                      Variables cols);

/// The tiles in which a Formula or a RowLoop can be computed.
struct BodyTiles {
  int64_t column_runs = 1;  ///< A tile stays within one of this many equal runs of columns.
  bool row_by_row = false;
  bool has_fold = false;
  bool has_product = false;
};
BodyTiles tiles_of(const Node& node);

}  // namespace logos
