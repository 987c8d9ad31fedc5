#include "fusion/rewrites.h"

#include <algorithm>

#include "fusion/needed_rows.h"
#include "fusion/sorted_pairs.h"

namespace logos {
namespace {

/// Sorting pays once this many rows choose the average expert.
constexpr int64_t kRowsWorthSorting = 2;

class Rewriter {
 public:
  Rewriter(Graph& graph, const Registry& registry, const Limits& limits,
           const FusionOptions& options)
      : graph_(graph), registry_(registry), limits_(limits), options_(options) {}

  std::vector<Rewritten> run() && {
    if (options_.fuse) leave_maps_to_kernels();
    drop_unread_rows();
    if (options_.fuse) sort_by_expert();
    return std::move(rewritten_);
  }

 private:
  const FusionClass* granting(Grant grant) const {
    const auto source = std::ranges::find_if(registry_, [&](const FusionClass& each) {
      return each.grant == grant && !options_.disabled.contains(each.id);
    });
    return source == registry_.end() ? nullptr : &*source;
  }

  std::vector<std::vector<NodeId>> matches_of(const FusionClass* source,
                                              bool with_constant_maps = false) const {
    std::vector<std::vector<NodeId>> matches;
    if (source == nullptr) return matches;
    const Subject subject = make_subject(graph_, with_constant_maps);
    for (const Pattern& pattern : source->patterns) {
      std::ranges::move(find_matches(pattern, subject), std::back_inserter(matches));
    }
    return matches;
  }

  std::set<NodeId> last_ops_of(const FusionClass* source) const {
    std::set<NodeId> ops;
    for (const std::vector<NodeId>& nodes : matches_of(source)) ops.insert(nodes.back());
    return ops;
  }

  /// The class then groups them with their reader, as it would any other op.
  void leave_maps_to_kernels() {
    const std::vector<bool> is_constant = load_time_nodes(graph_);
    const std::vector<std::vector<NodeId>> readers = readers_of(graph_);
    for (const std::vector<NodeId>& nodes : matches_of(granting(Grant::RunTimeMaps), true)) {
      if (is_constant[nodes.back()]) continue;
      for (const NodeId id : nodes) {
        if (is_constant[id] && readers[id].size() == 1) {
          std::get<op::Map>(graph_.nodes[id].op).waits_for_run = true;
        }
      }
    }
  }

  void drop_unread_rows() {
    const FusionClass* source = granting(Grant::NeededRows);
    for (const NodeId id : narrow_to_needed_rows(graph_, last_ops_of(source))) {
      rewritten_.push_back({source, id});
    }
  }

  void sort_by_expert() {
    const FusionClass* sorting = granting(Grant::SortedPairs);
    const FusionClass* direct = granting(Grant::DirectPairs);
    const std::set<NodeId> may_go_direct = last_ops_of(direct);
    std::set<NodeId> products = last_ops_of(sorting);
    std::erase_if(products, [&](NodeId id) {
      const Node& node = graph_[id];
      if (experts_of(node) == kNone || node.type.rows >= limits_.max_tile_cols) return true;
      const int64_t pairs = node.type.rows * node.as<op::Matmul>().heads;
      return may_go_direct.contains(id) &&
             pairs < kRowsWorthSorting * matmul_shape(graph_, node).blocks;
    });
    for (const NodeId id : may_go_direct) rewritten_.push_back({direct, id});
    if (products.empty()) return;

    const std::vector<NodeId> new_id = sort_pairs(graph_, products);
    for (Rewritten& each : rewritten_) each.node = new_id[each.node];
    std::erase_if(rewritten_, [&](const Rewritten& each) {
      return each.source == direct && sorted_pairs_of(graph_[each.node]) != kNone;
    });
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].is<op::SortPairs>()) rewritten_.push_back({sorting, id});
    }
  }

  Graph& graph_;
  const Registry& registry_;
  const Limits& limits_;
  const FusionOptions& options_;
  std::vector<Rewritten> rewritten_;
};

}  // namespace

bool only_rewrites(const FusionClass& source) {
  return source.grant == Grant::NeededRows || source.grant == Grant::SortedPairs ||
         source.grant == Grant::DirectPairs;
}

std::vector<Rewritten> apply_rewrites(Graph& graph, const Registry& registry, const Limits& limits,
                                      const FusionOptions& options) {
  return Rewriter(graph, registry, limits, options).run();
}

}  // namespace logos
