// Reach: how much of a row an op must see at once. It decides most of what can be fused.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusion/subject.h"
#include "ir/limits.h"
#include "ir/tiling.h"

namespace logos {

/// The reason why some nodes cannot share a stage. The checks throw it, and their caller catches
/// it.
struct Refusal {
  std::string reason;
};

/// The tiles in which a value can be computed.
struct Reach {
  int64_t heads = 1;        ///< A tile stays within one of this many equal runs of columns.
  bool whole_head = false;  ///< A tile must be as wide as its run.
  bool row_by_row = false;

  /// The op treats its tensor as a matrix, so it cannot compute a strided or transposed tile.
  bool needs_rectangles = false;

  /// A tile's rows must lie along `row_axis`, which counts from the end, unless that is 0. If
  /// `keeps_to_one_axis`, they must not continue into the next matrix of a batch.
  int row_axis = 0;
  bool keeps_to_one_axis = false;
  std::map<int, int64_t> granules{};  ///< See BodyTiles.

  /// The matrix multiplications, attentions, recurrences and selections that these tiles belong to.
  /// They cannot be recomputed in other tiles, because they are expensive or have state.
  std::vector<NodeId> anchors{};

  std::vector<NodeId> followers{};  ///< See Task::followers.
  int64_t depth_unit = 0;           ///< See Task::depth_unit.
};

/// Returns the tiles that suit both, or throws a Refusal.
Reach combine(Reach a, const Reach& b);

/// Returns `roots` and all the nodes of `group` (sorted) that they depend on, in order. The search
/// does not go past `stop`.
std::vector<NodeId> cone_of(const Graph& graph, const std::vector<NodeId>& group,
                            std::vector<NodeId> roots, NodeId stop = kNone);

/// Whether a node must be computed only once, so that its task has to use its tiles.
bool is_anchor(const Node& node);

/// Whether the node is a result for which the program has declared a row stride.
bool is_strided_result(const Graph& graph, NodeId id);

Refusal must_be_stored(const Node& value, const Node& reader);

/// Whether tiles that are each one of `parts` equal runs of columns suit the reach.
bool fits_parts(const Reach& reach, int64_t parts);

/// Names a node in a message, as in "rmsnorm (N, line 7)".
std::string mention(const Node& node);

/// Finds the reach of each value in a group, given that everything outside the group is in memory.
class ReachAnalysis {
 public:
  /// `group` is sorted.
  ReachAnalysis(const Graph& graph, const std::vector<NodeId>& group, const Limits& limits);

  Addressing addressing() const { return addressing_; }
  const Reach& of(NodeId id);

  bool contains(NodeId id) const;

 private:
  Reach compute(NodeId id);
  // These derive a reach from the op's definition.
  Reach from_definition(NodeId id);
  Reach of_operand(const Node& node, size_t index);
  Reach of_items(const Node& node, NodeId operand);
  Reach of_segment(const Node& node, NodeId operand, int64_t parts);
  Reach of_own_tiles(NodeId id) const;

  // These are for the ops that have rules of their own; see reach_of_anchors.cpp.
  Reach of_matmul(NodeId id);
  Reach of_mix(NodeId id);
  Reach of_choice(NodeId id);
  Reach of_pick(const Node& node);
  Reach of_convolution(NodeId id);

  Reach of_attention(NodeId id);
  Reach of_gated_delta(NodeId id);

  bool are_plain_products(const Reach& reach) const;
  const Reach& recomputed(const Node& reader, NodeId operand);
  void require_in_parts(const Node& reader, NodeId operand, int64_t parts);
  void require_anywhere(const Node& reader, NodeId operand, int64_t parts);
  void require_view(const Node& reader, NodeId operand, int64_t parts);
  void require_stored(const Node& reader, size_t first_operand);
  void require_width(const Node& node, int64_t width) const;

  const Graph& graph_;
  const std::vector<NodeId>& group_;
  const Limits& limits_;
  Addressing addressing_;
  std::map<NodeId, Reach> known_;
};

}  // namespace logos
