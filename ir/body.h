// A body is a small scalar graph that a node carries, such as a formula's expression or attention's
// mask. It has only Input, Number, Map, Item, Fold and RunTime nodes, all 1 by 1, and its Inputs
// are the variables below.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// The Input slots of a body. All but the score are Ints that count from 1.
namespace variable {
inline constexpr int kRow = 0;     ///< The result's row.
inline constexpr int kColumn = 1;  ///< The column of a Formula's or a RowLoop's result.
inline constexpr int kItem = 2;    ///< The column of a RowLoop's state.
inline constexpr int kScore = 3;
inline constexpr int kHead = 4;
inline constexpr int kQuery = 5;  ///< The query's position.
inline constexpr int kKey = 6;
inline constexpr int kFirstCounter = 7;  ///< Each Fold has a slot of its own from here on.
inline constexpr int kCount = 64;

/// The slot for an axis of the result, where place 1 is the last axis. The axes before the rows
/// take the highest slots.
constexpr int of_axis(int place) {
  return place == 1 ? kColumn : place == 2 ? kRow : kCount + 2 - place;
}
}  // namespace variable

/// A set of variables, with one bit for each slot.
using Variables = uint64_t;
constexpr Variables only(int slot) { return Variables{1} << static_cast<unsigned>(slot); }

/// Returns the body's result of this name, or kNone. `body` may be null.
NodeId result_named(const Graph* body, std::string_view name);

/// Whether the body defines the whole op. Attention's and RowLoop's are only a part of theirs.
inline bool is_its_body(const Node& node) {
  return node.body && !node.is<op::Attention, op::RowLoop>();
}

/// The slot of a node that is a variable, and otherwise kNone.
int slot_of(const Node& node);

/// The value of a node that is an Int literal.
std::optional<int64_t> literal_of(const Node& node);

/// Whether the body has a sum or a maximum.
bool has_fold(const Graph& body);

/// The number of terms in a Fold, if it is known at compile time.
std::optional<int64_t> term_count(const Graph& body, NodeId fold);

/// For each node, the variables that its value depends on.
std::vector<Variables> variables_read(const Graph& body);

/// Adds nodes to a body.
class BodyBuilder {
 public:
  explicit BodyBuilder(Graph& body) : body_(body) {}

  NodeId variable(int slot);
  NodeId integer(int64_t value);
  NodeId run_time(const Position& value);
  NodeId item(const op::Item& item, Kind kind, std::vector<NodeId> indices);

  /// The variable that counts along an axis of the result.
  NodeId axis(const TensorType& result, int axis) {
    return variable(variable::of_axis(result.rank() - axis));
  }

  /// Adds a fold whose counter runs from 1 to `extent`.
  NodeId fold(const op::Fold& fold, Kind kind, const Extent& extent, NodeId term);

  /// The result is Int if the function keeps Ints and all its operands are Ints.
  NodeId map(Pointwise function, const std::vector<NodeId>& operands);
  NodeId map(Pointwise function, NodeId x, int64_t number) {
    return map(function, {x, integer(number)});
  }

  /// Returns the finished body, with `item` as its only result.
  std::shared_ptr<const Graph> finish(NodeId item);

 private:
  Graph& body_;
};

}  // namespace logos
