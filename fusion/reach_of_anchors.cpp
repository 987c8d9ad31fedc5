// The reach of the expensive ops, which may run in another anchor's tiles or share their own.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "fusion/reach.h"
#include "ir/masks.h"
#include "ir/plan.h"

namespace logos {

Reach ReachAnalysis::of_matmul(NodeId id) {
  const Node& node = graph_[id];
  const Node& x = graph_[node.operands[0]];
  const bool has_experts = experts_of(node) != kNone;
  const int64_t heads = node.as<op::Matmul>().heads;
  require_view(node, node.operands[1], 1);
  require_stored(node, 2);

  // A task that has finished a whole head can take it through that head's own block of weights.
  const Reach& source = of(node.operands[0]);
  const auto is_attention = [&](NodeId anchor) { return graph_[anchor].is<op::Attention>(); };
  if (heads > 1 && fits_parts(source, heads) && !has_experts && node.type.kind == Kind::Real &&
      source.followers.empty() &&
      (are_plain_products(source) || std::ranges::any_of(source.anchors, is_attention))) {
    require_width(node, std::max(x.type.cols(), node.type.cols()) / heads);
    return combine({.heads = heads, .whole_head = true, .followers = {id}}, source);
  }

  const Reach& prologue = recomputed(node, node.operands[0]);
  const bool one_row = node.type.is_one_row() || has_experts;
  if (prologue.whole_head || (prologue.row_by_row && !one_row)) throw must_be_stored(x, node);
  if (prologue.heads > 1 && !one_row && !is_view(x, op::View::Form::Slice)) {
    throw Refusal{fmt::format("every tile of {} would repeat {}", mention(node), mention(x))};
  }
  // A matmul streams packed weights only over their whole depth.
  if (prologue.heads > 1 && limits_.packs_weights() && is_view(x, op::View::Form::Reshape))
    throw must_be_stored(x, node);
  const int64_t unit = prologue.heads == 1
                           ? 0
                           : std::gcd(x.type.cols() / prologue.heads, matmul_shape(graph_, node).k);
  Reach reach = prologue;
  reach.heads = heads;
  reach.row_by_row = has_experts;
  reach.anchors = {id};
  reach.depth_unit = unit;
  return reach;
}

/// When it mixes matmuls, the MixHeads is the anchor. Its task loops over the heads, adding their
/// tiles.
Reach ReachAnalysis::of_mix(NodeId id) {
  const Node& node = graph_[id];
  const Reach& weights = recomputed(node, node.operands[1]);
  if (weights.whole_head) throw must_be_stored(graph_[node.operands[1]], node);
  const Reach& terms = of(node.operands[0]);
  const auto is_in_any_tile = [&](NodeId anchor) {
    const Node& product = graph_[anchor];
    return product.is<op::Matmul>() && sorted_pairs_of(product) == kNone;
  };
  const auto cuts_rows = [](const Reach& reach) {
    return reach.keeps_to_one_axis || !reach.granules.empty();
  };
  if (terms.whole_head || cuts_rows(terms) || cuts_rows(weights) ||
      graph_[node.operands[1]].type.cols() % terms.heads != 0 || !terms.followers.empty() ||
      !std::ranges::all_of(terms.anchors, is_in_any_tile)) {
    throw must_be_stored(graph_[node.operands[0]], node);
  }
  Reach reach{.row_by_row = terms.row_by_row || weights.row_by_row, .depth_unit = terms.depth_unit};
  if (!terms.anchors.empty()) reach.anchors = {id};
  return reach;
}

Reach ReachAnalysis::of_choice(NodeId id) {
  const Node& node = graph_[id];
  if (!holds_rows_in_tiles(graph_, node, addressing_)) {
    // It stores its results one by one, as it finds them.
    for (const NodeId other : group_) {
      if (std::ranges::count(graph_[other].operands, id) != 0)
        throw must_be_stored(node, graph_[other]);
    }
    require_anywhere(node, node.operands[0], 1);
    return {.whole_head = true, .row_by_row = true, .anchors = {id}};
  }
  require_width(node, graph_[node.operands[0]].type.cols());
  const Reach& scores = of(node.operands[0]);
  const auto is_product = [&](NodeId anchor) {
    return graph_[anchor].is<op::Matmul, op::MixHeads>();
  };
  if (!scores.anchors.empty() && scores.heads == 1 && scores.followers.empty() &&
      std::ranges::all_of(scores.anchors, is_product)) {
    return combine({.whole_head = true, .followers = {id}}, scores);
  }
  require_in_parts(node, node.operands[0], 1);
  return {.whole_head = true, .anchors = {id}};
}

Reach ReachAnalysis::of_pick(const Node& node) {
  if (!holds_rows_in_tiles(graph_, node, addressing_)) {
    if (contains(node.operands[0])) throw must_be_stored(graph_[node.operands[0]], node);
    return recomputed(node, node.operands[1]);
  }
  require_width(node, std::max(node.type.cols(), graph_[node.operands[0]].type.cols()));
  const Reach& columns = of(node.operands[1]);
  const Reach& items = of(node.operands[0]);
  if (items.anchors.empty() || items.anchors != columns.anchors || columns.followers.empty()) {
    require_in_parts(node, node.operands[0], 1);
  }
  if (columns.heads != 1) throw must_be_stored(graph_[node.operands[1]], node);
  return combine({.whole_head = true}, columns);
}

/// For one row, each column's state advances once, so a matmul's tile can do that in its epilogue.
Reach ReachAnalysis::of_convolution(NodeId id) {
  const Node& node = graph_[id];
  require_stored(node, 1);
  const Reach& source = of(node.operands[0]);
  if (node.type.is_one_row() && are_plain_products(source) && source.followers.empty()) {
    return combine({.followers = {id}}, source);
  }
  return combine({.anchors = {id}}, recomputed(node, node.operands[0]));
}

bool ReachAnalysis::are_plain_products(const Reach& reach) const {
  return !reach.anchors.empty() && std::ranges::all_of(reach.anchors, [&](NodeId id) {
    return graph_[id].is<op::Matmul>() && experts_of(graph_[id]) == kNone;
  });
}

Reach ReachAnalysis::of_attention(NodeId id) {
  const Node& node = graph_[id];
  const auto& attention = node.as<op::Attention>();
  require_width(node,
                std::max(node.type.cols(), graph_[node.operands[0]].type.cols()) / attention.heads);
  require_in_parts(node, node.operands[0], attention.heads);
  require_view(node, node.operands[1], attention.groups);
  require_view(node, node.operands[2], attention.groups);
  require_stored(node, 3);
  return {.heads = attention.heads,
          .whole_head = true,
          .row_by_row = goes_row_by_row(graph_, node) ||
                        (node.type.from_end(2).size == 1 && !node.type.is_one_row()),
          .keeps_to_one_axis = node.type.is_stack(),
          .anchors = {id}};
}

/// A task owns one key group and goes row by row, so it can also run the convolutions that feed it,
/// each column exactly once, and the small products behind its two gates.
Reach ReachAnalysis::of_gated_delta(NodeId id) {
  const Node& node = graph_[id];
  const auto& delta = node.as<op::GatedDelta>();
  require_width(node, std::max(node.type.cols() / delta.heads,
                               graph_[node.operands[0]].type.cols() / delta.groups));
  require_stored(node, 6);

  std::map<NodeId, bool> feeds_keys;
  int64_t depth_unit = 0;
  for (size_t index = 0; index < 6; ++index) {
    const bool is_key = index < 2;
    const bool is_gate = index >= 4;
    const Reach& reach = of(node.operands[index]);
    if (!fits_parts(reach, is_key ? delta.groups : delta.heads) || !reach.followers.empty()) {
      throw must_be_stored(graph_[node.operands[index]], node);
    }
    depth_unit = std::gcd(depth_unit, reach.depth_unit);
    for (const NodeId anchor : reach.anchors) {
      const bool allowed =
          is_gate ? graph_[anchor].is<op::Matmul>() : graph_[anchor].is<op::CausalConv>();
      if (!allowed || feeds_keys.emplace(anchor, is_key).first->second != is_key) {
        throw must_be_stored(graph_[anchor], node);
      }
    }
  }
  return {.heads = delta.heads, .whole_head = true, .anchors = {id}, .depth_unit = depth_unit};
}

}  // namespace logos
