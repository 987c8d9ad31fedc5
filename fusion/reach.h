// How much of a row an op must see at once. This one idea decides most of what can fuse.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusion/subject.h"
#include "ir/limits.h"
#include "ir/tiling.h"

namespace logos {

/// Why some nodes cannot share a stage. Thrown by the checks, and caught by whoever proposed them.
struct Refusal {
  std::string reason;
};

/// The tiles in which a value can be computed.
struct Reach {
  int64_t heads = 1;        ///< A tile stays within one of these equal runs of columns,
  bool whole_head = false;  ///< or must be all of it.
  bool row_by_row = false;

  /// It takes a tensor as a matrix, and so can give no strided or turned tile.
  bool needs_rectangles = false;

  /// Axes are numbered from the end. A tile's rows must lie along `row_axis`, unless that is 0;
  /// and if `keeps_to_one_axis`, they do not run on into the next matrix of a stack.
  int row_axis = 0;
  bool keeps_to_one_axis = false;
  std::map<int, int64_t> granules{};  ///< See BodyTiles.

  /// The products, attentions, recurrences and selections whose own tiles these are. They are too
  /// costly, or too stateful, to be computed again in other tiles.
  std::vector<NodeId> anchors{};

  std::vector<NodeId> followers{};  ///< See Task::followers.
  int64_t depth_unit = 0;           ///< See Task::depth_unit.
};

/// The tiles that suit both.
Reach combine(Reach a, const Reach& b);

/// The nodes of `group` (sorted) that computing `roots` takes, in order. They include the roots,
/// and nothing that only `stop` needs.
std::vector<NodeId> cone_of(const Graph& graph, const std::vector<NodeId>& group,
                            std::vector<NodeId> roots, NodeId stop = kNone);

/// Whether a node is computed once, in tiles that are then its task's.
bool is_anchor(const Node& node);

Refusal must_be_stored(const Node& value, const Node& reader);

/// Whether tiles that are each one of `parts` equal runs of columns suit the reach.
bool fits_parts(const Reach& reach, int64_t parts);

/// "rmsnorm (N, line 7)"
std::string mention(const Node& node);

/// Finds the reach of a group's values, each computed from the values that are stored outside it.
class ReachAnalysis {
 public:
  /// `group` is sorted.
  ReachAnalysis(const Graph& graph, const std::vector<NodeId>& group, const Limits& limits);

  Addressing addressing() const { return addressing_; }
  const Reach& of(NodeId id);

  bool contains(NodeId id) const;

 private:
  Reach compute(NodeId id);
  // What follows from an op's definition.
  Reach from_definition(NodeId id);
  Reach of_operand(const Node& node, size_t index);
  Reach of_items(const Node& node, NodeId operand);
  Reach of_segment(const Node& node, NodeId operand, int64_t parts);
  Reach of_own_tiles(NodeId id) const;

  // The costly ops that can run in another's tiles.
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
