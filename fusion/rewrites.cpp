#include "fusion/rewrites.h"

#include <algorithm>

#include "fusion/layout/layout.h"
#include "fusion/legality.h"
#include "fusion/long_sums.h"
#include "fusion/needed_rows.h"
#include "fusion/reach.h"
#include "fusion/row_chunks.h"
#include "fusion/sorted_pairs.h"
#include "fusion/versions.h"
#include "ir/graph_builder.h"

namespace logos {
namespace {

/// Sorting pays once this many rows choose the average expert.
constexpr int64_t kRowsWorthSorting = 2;

class Rewrites {
 public:
  Rewrites(Graph& graph, const Registry& registry, const Limits& limits,
           const FusionOptions& options)
      : graph_(graph), registry_(registry), limits_(limits), options_(options) {}

  std::vector<Rewritten> run() && {
    if (options_.fuse) {
      for (const FusionClass& source : registry_) apply_rules(source);
      choose_layouts();
      chunk_wide_products();
      split_long_sums();
    }
    graph_ = protect_versions(graph_);
    if (options_.fuse) leave_maps_to_kernels();
    drop_unread_rows();
    if (options_.fuse) sort_by_expert();
    const std::vector<bool> is_constant = load_time_nodes(graph_);
    for (NodeId id = 0; !replaced_.empty() && id < graph_.size(); ++id) {
      for (auto [entry, end] = replaced_.equal_range(graph_[id].stands_for); entry != end;
           ++entry) {
        if (is_op(graph_[id]) && !is_constant[id]) rewritten_.push_back({entry->second, id});
      }
    }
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

  /// `replace` may add nodes in place of an op, and give the last of them.
  void replace_ops(const FusionClass& source,
                   const std::function<std::optional<NodeId>(Rewriter&, NodeId)>& replace) {
    graph_ = pruned(rewritten(graph_, [&](Rewriter& out, NodeId id) {
      const NodeId first = out.graph().size();
      const std::optional<NodeId> last = replace(out, id);
      if (!last) return out.copy(id);
      for (Node& node : std::span(out.graph().nodes).subspan(first))
        node.stands_for = graph_[id].stands_for;
      if (*last >= first) out.graph().nodes[*last].name = graph_[id].name;
      replaced_.emplace(graph_[id].stands_for, &source);
      return *last;
    }));
  }

  bool runs_on_target(const Graph& graph) const {
    const Subject subject = make_subject(graph);
    try {
      for (const NodeId id : subject.ops) form_tasks(subject, {id}, limits_);
    } catch (const Refusal&) {
      return false;
    }
    return true;
  }

  void apply_rules(const FusionClass& source) {
    if (source.rules.empty() || options_.disabled.contains(source.id)) return;
    if (!subject_) subject_.emplace(make_subject(graph_));
    std::map<NodeId, Replacement> replacements;
    for (const NodeId root : subject_->ops) {
      for (const auto& rule : source.rules) {
        std::optional<Replacement> found =
            replacements.contains(root) ? std::nullopt : rule->match(*subject_, root);
        if (found && runs_on_target(found->graph)) replacements.emplace(root, std::move(*found));
      }
    }
    if (replacements.empty()) return;
    subject_.reset();
    replace_ops(source, [&](Rewriter& out, NodeId id) -> std::optional<NodeId> {
      const auto found = replacements.find(id);
      if (found == replacements.end()) return std::nullopt;
      const auto& [after, inputs] = found->second;
      std::vector<NodeId> new_id;
      for (Node node : after.nodes) {
        for (NodeId& operand : node.operands) operand = new_id[operand];
        node.span = graph_[id].span;
        node.name.clear();
        new_id.push_back(node.is<op::Input>() ? out[inputs[node.as<op::Input>().slot]]
                                              : out.add(std::move(node)));
      }
      return new_id[after.results.front().node];
    });
  }

  void choose_layouts() {
    if (!limits_.multiplies_windows) return;
    if (std::optional<Graph> chosen = with_chosen_layouts(graph_)) graph_ = std::move(*chosen);
  }

  void chunk_wide_products() {
    const FusionClass* source = granting(Grant::RowChunks);
    for (NodeId id = 0; source != nullptr && id < graph_.size(); ++id) {
      const NodeId product = graph_[id].stands_for;
      std::optional<Graph> chunked =
          chunked_.contains(product) ? std::nullopt : in_row_chunks(graph_, id);
      if (!chunked || load_time_nodes(graph_)[id]) continue;
      graph_ = std::move(*chunked);
      chunked_.insert(product);
      replaced_.emplace(product, source);
      id = 0;  // The nodes have moved.
    }
  }

  void split_long_sums() {
    const FusionClass* source = granting(Grant::SplitSums);
    const auto may_be_long = [](const Node& node) {
      return node.is<op::Reduce, op::Scan, op::Contract, op::Formula>();
    };
    if (source == nullptr || std::ranges::none_of(graph_.nodes, may_be_long)) return;
    const std::vector<bool> is_constant = load_time_nodes(graph_);
    replace_ops(*source, [&](Rewriter& out, NodeId id) {
      return is_constant[id] || !may_be_long(graph_[id])
                 ? std::nullopt
                 : split_for_workers(out, out.moved(id), limits_);
    });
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
      if (experts_of(node) == kNone || node.type.rows() >= limits_.max_tile_cols) return true;
      const int64_t pairs = node.type.rows() * node.as<op::Matmul>().heads;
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
  std::optional<Subject> subject_;  ///< For the rules, until one changes the graph.
  std::multimap<NodeId, const FusionClass*> replaced_;  ///< By `Node::stands_for`.
  std::set<NodeId> chunked_;
  std::vector<Rewritten> rewritten_;
};

}  // namespace

bool only_rewrites(const FusionClass& source) {
  return source.grant == Grant::NeededRows || source.grant == Grant::SortedPairs ||
         source.grant == Grant::DirectPairs || source.grant == Grant::SplitSums ||
         source.grant == Grant::RowChunks;
}

std::vector<Rewritten> apply_rewrites(Graph& graph, const Registry& registry, const Limits& limits,
                                      const FusionOptions& options) {
  return Rewrites(graph, registry, limits, options).run();
}

}  // namespace logos
