// How much of a row an op must see at once. This one idea decides most of what can fuse.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "fusion/subject.h"
#include "ir/limits.h"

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

/// "rmsnorm (N, line 7)"
std::string mention(const Node& node);

/// Finds the reach of a group's values, each computed from the values that are stored outside it.
class ReachAnalysis {
 public:
  /// `group` is sorted.
  ReachAnalysis(const Graph& graph, const std::vector<NodeId>& group, const Limits& limits)
      : graph_(graph), group_(group), limits_(limits) {}

  const Reach& of(NodeId id);

  bool contains(NodeId id) const;

 private:
  Reach compute(NodeId id);
  Reach of_map(const Node& node);
  Reach of_reduction(const Node& node, int64_t heads);
  Reach of_matmul(NodeId id);
  Reach of_mix(NodeId id);
  Reach of_choice(NodeId id);
  Reach of_pick(const Node& node);
  Reach of_convolution(NodeId id);
  Reach of_body(NodeId id);
  Reach of_attention(NodeId id);
  Reach of_gated_delta(NodeId id);

  bool are_plain_products(const Reach& reach) const;
  const Reach& recomputed(const Node& reader, NodeId operand);
  void require_in_parts(const Node& reader, NodeId operand, int64_t parts);
  void require_view(const Node& reader, NodeId operand, int64_t parts);
  void require_stored(const Node& reader, size_t first_operand);
  void require_width(const Node& node, int64_t width) const;

  const Graph& graph_;
  const std::vector<NodeId>& group_;
  const Limits& limits_;
  std::map<NodeId, Reach> known_;
};

}  // namespace logos
