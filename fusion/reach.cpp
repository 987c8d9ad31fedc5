#include "fusion/reach.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/masks.h"

namespace logos {
namespace {

/// Whether tiles that are each one of `parts` equal runs of columns suit the reach.
bool fits_parts(const Reach& reach, int64_t parts) {
  return reach.whole_head ? parts == reach.heads : parts % reach.heads == 0;
}

Refusal must_be_stored(const Node& value, const Node& reader) {
  return {fmt::format("{} needs {} in other tiles than those that compute it", mention(reader),
                      mention(value))};
}

}  // namespace

Reach combine(Reach a, const Reach& b) {
  const int64_t heads = std::max(a.heads, b.heads);
  if (!fits_parts(a, heads) || !fits_parts(b, heads)) {
    throw Refusal{
        fmt::format("one op cuts a row into {} parts and another into {}", a.heads, b.heads)};
  }
  a.heads = heads;
  a.whole_head |= b.whole_head;
  a.row_by_row |= b.row_by_row;
  a.depth_unit = std::gcd(a.depth_unit, b.depth_unit);
  const auto add_new = [](std::vector<NodeId>& known, const std::vector<NodeId>& more) {
    for (const NodeId id : more) {
      if (std::ranges::count(known, id) == 0) known.push_back(id);
    }
  };
  add_new(a.anchors, b.anchors);
  add_new(a.followers, b.followers);
  return a;
}

std::vector<NodeId> cone_of(const Graph& graph, const std::vector<NodeId>& group,
                            std::vector<NodeId> roots, NodeId stop) {
  std::set<NodeId> found;
  while (!roots.empty()) {
    const NodeId id = roots.back();
    roots.pop_back();
    if (!std::ranges::binary_search(group, id) || !found.insert(id).second || id == stop) continue;
    roots.insert(roots.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  return {found.begin(), found.end()};
}

std::string mention(const Node& node) {
  return fmt::format("{} ({}{}line {})", op_name(node), node.name, node.name.empty() ? "" : ", ",
                     node.span.line);
}

bool ReachAnalysis::contains(NodeId id) const { return std::ranges::binary_search(group_, id); }

const Reach& ReachAnalysis::of(NodeId id) {
  if (const auto known = known_.find(id); known != known_.end()) return known->second;
  return known_[id] = contains(id) ? compute(id) : Reach{};
}

Reach ReachAnalysis::compute(NodeId id) {
  const Node& node = graph_[id];
  const int64_t cols = node.type.cols;
  const int64_t operand_cols = graph_[node.operands[0]].type.cols;
  const auto in_place = [&](Reach reach) {
    require_stored(node, 0);
    return reach;
  };
  // Views compose. Each of this one's tiles reads from one of `parts` equal runs of its operand.
  const auto view = [&](Reach reach, int64_t parts = 1) {
    require_view(node, node.operands[0], parts);
    return reach;
  };
  return std::visit(
      Overloaded{
          [&](const op::Map&) { return of_map(node); },
          [&](const op::Norm& norm) { return of_reduction(node, cols / norm.segment); },
          [&](const op::RowReduce&) { return of_reduction(node, 1); },
          [&](const op::Rope& rope) {
            require_width(node, rope.head_width);
            require_view(node, node.operands[1], 1);
            require_view(node, node.operands[2], 1);
            return combine({.heads = cols / rope.head_width, .whole_head = true},
                           of(node.operands[0]));
          },
          [&](const op::Hadamard&) {
            const int64_t size = graph_[node.operands[1]].type.cols;
            require_width(node, size);
            return combine({.heads = cols / size, .whole_head = true}, of(node.operands[0]));
          },
          [&](const op::Matmul&) { return of_matmul(id); },
          [&](const op::Attention&) { return of_attention(id); },
          [&](const op::CausalConv&) { return of_convolution(id); },
          [&](const op::Formula&) { return of_body(id); },
          [&](const op::RowLoop&) { return of_body(id); },
          [&](const op::GatedDelta&) { return of_gated_delta(id); },
          [&](const op::Argmax&) {
            require_in_parts(node, node.operands[0], 1);
            return Reach{.anchors = {id}};
          },
          [&](const op::TopK&) { return of_choice(id); },
          [&](const op::SortPairs&) {
            require_width(node, cols);
            return in_place({.whole_head = true, .row_by_row = true, .anchors = {id}});
          },
          [&](const op::Sample&) {
            return in_place({.whole_head = true, .row_by_row = true, .anchors = {id}});
          },
          [&](const op::Pick&) { return of_pick(node); },
          [&](const op::Slice& slice) {
            return view({.heads = cols / slice.keep}, operand_cols / slice.unit);
          },
          [&](const op::Gather&) {
            if (!graph_[node.operands[1]].is<op::Reshape>()) require_stored(node, 1);
            if (contains(node.operands[1])) require_stored(graph_[node.operands[1]], 0);
            return view({.heads = cols / operand_cols, .row_by_row = true});
          },
          [&](const op::Reshape&) {
            return view({.heads = cols / std::gcd(cols, operand_cols), .row_by_row = true});
          },
          [&](const op::MixHeads&) { return of_mix(id); },
          [&](const op::Rows&) { return view({}); },
          [&](const op::Transpose&) { return view({}); },
          [&](const op::Copy&) { return in_place({}); },
          [&](const op::RankSum&) { return in_place({}); },
          [&](const auto&) -> Reach {
            throw Refusal{
                fmt::format("{} exists only once its stage has stored it", mention(node))};
          },
      },
      node.op);
}

Reach ReachAnalysis::of_map(const Node& node) {
  Reach reach;
  for (const NodeId operand : node.operands) {
    const TensorType& type = graph_[operand].type;
    const bool repeats_down = type.rows != node.type.rows;
    const bool repeats_across = type.cols != node.type.cols;
    Reach part = repeats_down ? recomputed(node, operand) : of(operand);
    // A task that owns whole rows can spread a row's sum over them. Other columns are recomputed.
    const auto spans_row = [&](NodeId anchor) {
      return graph_[anchor].type.cols == node.type.cols;
    };
    if (repeats_across && !std::ranges::all_of(part.anchors, spans_row) &&
        !(part.whole_head && std::ranges::any_of(part.followers, spans_row))) {
      throw must_be_stored(graph_[part.anchors[0]], node);
    }
    if (repeats_across && part.anchors.empty()) part.whole_head = false;
    reach = combine(reach, part);
  }
  return reach;
}

Reach ReachAnalysis::of_reduction(const Node& node, int64_t heads) {
  for (size_t index = 1; index < node.operands.size(); ++index) {
    require_in_parts(node, node.operands[index], 1);
    if (of(node.operands[index]).whole_head)
      throw must_be_stored(graph_[node.operands[index]], node);
  }
  // What is cheap can be read once for its statistics, and again for any tile. An anchor's result
  // exists only in its own tile, which must then hold all that is reduced.
  Reach reach = of(node.operands[0]);
  if (!fits_parts(reach, heads)) throw must_be_stored(graph_[node.operands[0]], node);
  reach.heads = heads;
  reach.whole_head |= !reach.anchors.empty();
  if (reach.whole_head) require_width(node, graph_[node.operands[0]].type.cols / heads);
  return reach;
}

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
    require_width(node, std::max(x.type.cols, node.type.cols) / heads);
    return combine({.heads = heads, .whole_head = true, .followers = {id}}, source);
  }

  const Reach& prologue = recomputed(node, node.operands[0]);
  const bool one_row = node.type.is_one_row() || has_experts;
  if (prologue.whole_head || (prologue.row_by_row && !one_row)) throw must_be_stored(x, node);
  if (prologue.heads > 1 && !one_row && !x.is<op::Slice>()) {
    throw Refusal{fmt::format("every tile of {} would repeat {}", mention(node), mention(x))};
  }
  const int64_t unit = prologue.heads == 1
                           ? 0
                           : std::gcd(x.type.cols / prologue.heads, matmul_shape(graph_, node).k);
  return {.heads = heads, .row_by_row = has_experts, .anchors = {id}, .depth_unit = unit};
}

/// Over products, the sum is the anchor: its task goes through the heads, adding each one's tile.
Reach ReachAnalysis::of_mix(NodeId id) {
  const Node& node = graph_[id];
  const Reach& weights = recomputed(node, node.operands[1]);
  if (weights.whole_head) throw must_be_stored(graph_[node.operands[1]], node);
  const Reach& terms = of(node.operands[0]);
  const auto is_in_any_tile = [&](NodeId anchor) {
    const Node& product = graph_[anchor];
    return product.is<op::Matmul>() && sorted_pairs_of(product) == kNone;
  };
  if (terms.whole_head || graph_[node.operands[1]].type.cols % terms.heads != 0 ||
      !terms.followers.empty() || !std::ranges::all_of(terms.anchors, is_in_any_tile)) {
    throw must_be_stored(graph_[node.operands[0]], node);
  }
  Reach reach{.row_by_row = terms.row_by_row || weights.row_by_row, .depth_unit = terms.depth_unit};
  if (!terms.anchors.empty()) reach.anchors = {id};
  return reach;
}

Reach ReachAnalysis::of_choice(NodeId id) {
  const Node& node = graph_[id];
  require_width(node, graph_[node.operands[0]].type.cols);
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
  require_width(node, std::max(node.type.cols, graph_[node.operands[0]].type.cols));
  const Reach& columns = of(node.operands[1]);
  const Reach& items = of(node.operands[0]);
  if (items.anchors.empty() || items.anchors != columns.anchors || columns.followers.empty()) {
    require_in_parts(node, node.operands[0], 1);
  }
  if (columns.heads != 1) throw must_be_stored(graph_[node.operands[1]], node);
  return combine({.whole_head = true}, columns);
}

/// One row advances each column's state once, which a product's tile can do as it finishes.
Reach ReachAnalysis::of_convolution(NodeId id) {
  const Node& node = graph_[id];
  require_stored(node, 1);
  const Reach& source = of(node.operands[0]);
  if (node.type.is_one_row() && are_plain_products(source) && source.followers.empty()) {
    return combine({.followers = {id}}, source);
  }
  return combine({.anchors = {id}}, recomputed(node, node.operands[0]));
}

/// A body may ask for any part of a tensor, so only what suits any tile is its prologue.
Reach ReachAnalysis::of_body(NodeId id) {
  const Node& node = graph_[id];
  for (const NodeId operand : node.operands) {
    const Reach& reach = recomputed(node, operand);
    const bool needs_memory =
        graph_[operand].type.kind == Kind::Int || operand == overwritten_by(node);
    if (reach.heads != 1 || reach.whole_head || reach.row_by_row ||
        (needs_memory && contains(operand))) {
      throw must_be_stored(graph_[operand], node);
    }
  }
  const BodyTiles tiles = tiles_of(node);
  if (node.is<op::RowLoop>()) {
    require_width(node, graph_[overwritten_by(node)].type.cols);
    return {.heads = tiles.column_runs, .anchors = {id}};
  }
  Reach reach{.heads = tiles.column_runs, .row_by_row = tiles.row_by_row};
  if (tiles.has_fold) reach.anchors = {id};
  return reach;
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
                std::max(node.type.cols, graph_[node.operands[0]].type.cols) / attention.heads);
  require_in_parts(node, node.operands[0], attention.heads);
  require_view(node, node.operands[1], attention.groups);
  require_view(node, node.operands[2], attention.groups);
  require_stored(node, 3);
  return {.heads = attention.heads,
          .whole_head = true,
          .row_by_row = goes_row_by_row(graph_, node),
          .anchors = {id}};
}

/// A task owns one key group and goes row by row, so it can also run the convolutions that feed it,
/// each column exactly once, and the small products behind its two gates.
Reach ReachAnalysis::of_gated_delta(NodeId id) {
  const Node& node = graph_[id];
  const auto& delta = node.as<op::GatedDelta>();
  require_width(node, std::max(node.type.cols / delta.heads,
                               graph_[node.operands[0]].type.cols / delta.groups));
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

/// An operand that its reader computes in tiles of the reader's choosing, perhaps many times.
const Reach& ReachAnalysis::recomputed(const Node& reader, NodeId operand) {
  const Reach& reach = of(operand);
  if (!reach.anchors.empty()) throw must_be_stored(graph_[reach.anchors[0]], reader);
  return reach;
}

void ReachAnalysis::require_in_parts(const Node& reader, NodeId operand, int64_t parts) {
  const Reach& reach = recomputed(reader, operand);
  if (!fits_parts(reach, parts) || (reach.row_by_row && !graph_[operand].type.is_one_row())) {
    throw must_be_stored(graph_[operand], reader);
  }
}

/// Weights, keys and tables are read by many tasks, so nothing more than an address is recomputed.
void ReachAnalysis::require_view(const Node& reader, NodeId operand, int64_t parts) {
  if (contains(operand) && !is_view(graph_[operand])) {
    throw must_be_stored(graph_[operand], reader);
  }
  require_in_parts(reader, operand, parts);
}

void ReachAnalysis::require_stored(const Node& reader, size_t first_operand) {
  for (size_t index = first_operand; index < reader.operands.size(); ++index) {
    if (contains(reader.operands[index]))
      throw must_be_stored(graph_[reader.operands[index]], reader);
  }
}

void ReachAnalysis::require_width(const Node& node, int64_t width) const {
  if (width <= limits_.max_tile_cols) return;
  throw Refusal{fmt::format("{} must see {} columns at once, and this target's tiles hold {}",
                            mention(node), width, limits_.max_tile_cols)};
}

}  // namespace logos
