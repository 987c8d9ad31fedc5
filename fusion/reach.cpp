#include "fusion/reach.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/formats.h"

namespace logos {
namespace {

/// Whether it reshapes a stored tensor that kernels can read by flat index.
bool is_read_flat(const Graph& graph, const Node& view, const Limits& limits) {
  const NodeId id = view.operands[0];
  const Node& source = graph[graph[id].original];
  return is_view(view, op::View::Form::Reshape) && limits.reshapes_in_place &&
         limits.row_alignment == 1 && view.type.kind == Kind::Real &&
         view.type.from_end(1).is_fixed() && source.type.from_end(1).is_fixed() &&
         graph[id].original == id && !source.is<op::State, op::StateAfter>() &&
         (!source.is<op::Input>() || source.as<op::Input>().storage.row_stride == 0) &&
         !is_strided_result(graph, id);
}

}  // namespace

bool is_strided_result(const Graph& graph, NodeId id) {
  return std::ranges::any_of(graph.results, [&](const Result& result) {
    return result.node == id && result.storage.row_stride != 0;
  });
}

bool fits_parts(const Reach& reach, int64_t parts) {
  return reach.whole_head ? parts == reach.heads : parts % reach.heads == 0;
}

Refusal must_be_stored(const Node& value, const Node& reader) {
  return {fmt::format("{} needs {} in other tiles than those that compute it", mention(reader),
                      mention(value))};
}

bool is_anchor(const Node& node) {
  return node.traits().is_costly || (is_its_body(node) && has_fold(*node.body));
}

Reach combine(Reach a, const Reach& b) {
  const int64_t heads = std::max(a.heads, b.heads);
  if (!fits_parts(a, heads) || !fits_parts(b, heads)) {
    throw Refusal{
        fmt::format("one op cuts a row into {} parts and another into {}", a.heads, b.heads)};
  }
  a.heads = heads;
  a.whole_head |= b.whole_head;
  a.row_by_row |= b.row_by_row;
  if (a.row_axis != 0 && b.row_axis != 0 && a.row_axis != b.row_axis) {
    throw Refusal{"two ops need a tile's rows along different axes"};
  }
  a.row_axis = std::max(a.row_axis, b.row_axis);
  a.needs_rectangles |= b.needs_rectangles;
  a.keeps_to_one_axis |= b.keeps_to_one_axis;
  for (const auto& [axis, granule] : b.granules)
    a.granules[axis] = std::gcd(a.granules[axis], granule);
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

ReachAnalysis::ReachAnalysis(const Graph& graph, const std::vector<NodeId>& group,
                             const Limits& limits)
    : graph_(graph),
      group_(group),
      limits_(limits),
      addressing_(limits.has_any_addressing ? Addressing::Any : Addressing::Rectangles) {
  // Blocks are decoded, and encoded, a rectangle at a time.
  const auto has_blocks = [&](NodeId id) {
    return block_format(constant_type(graph, id)) != nullptr;
  };
  for (const NodeId id : group) {
    if (has_blocks(id) || std::ranges::any_of(graph[id].operands, has_blocks))
      addressing_ = Addressing::Rectangles;
  }
}

bool ReachAnalysis::contains(NodeId id) const { return std::ranges::binary_search(group_, id); }

const Reach& ReachAnalysis::of(NodeId id) {
  if (const auto known = known_.find(id); known != known_.end()) return known->second;
  return known_[id] = contains(id) ? compute(id) : Reach{};
}

Reach ReachAnalysis::compute(NodeId id) {
  const Node& node = graph_[id];
  if (node.traits().is_a_store || node.is_second_result()) {
    throw Refusal{fmt::format("{} exists only once its stage has stored it", mention(node))};
  }
  // Another shape for what is in memory is as good as in memory itself.
  if (node.is<op::View>() && !contains(node.operands[0]) &&
      (!node.body || (addressing_ == Addressing::Any && is_read_flat(graph_, node, limits_))))
    return {};
  const Overloaded cases{[&](const op::Matmul&) { return of_matmul(id); },
                         [&](const op::MixHeads&) { return of_mix(id); },
                         [&](const op::Attention&) { return of_attention(id); },
                         [&](const op::CausalConv&) { return of_convolution(id); },
                         [&](const op::GatedDelta&) { return of_gated_delta(id); },
                         [&](const op::TopK&) { return of_choice(id); },
                         [&](const op::Pick&) { return of_pick(node); },
                         [&](const auto&) { return from_definition(id); }};
  const Reach reach = std::visit(cases, node.op);
  if (node.is<op::Map, op::Scan>() || is_its_body(node)) return reach;
  return combine({.needs_rectangles = true, .row_axis = node.type.row_axis()}, reach);
}

Reach ReachAnalysis::from_definition(NodeId id) {
  const Node& node = graph_[id];
  Reach reach = of_own_tiles(id);
  for (size_t index = 0; index < node.operands.size(); ++index)
    reach = combine(reach, of_operand(node, index));
  if (is_anchor(node)) reach.anchors = {id};
  return reach;
}

/// What an op requires of its own tiles, whatever its operands are.
Reach ReachAnalysis::of_own_tiles(NodeId id) const {
  const Node& node = graph_[id];
  const TensorType& type = node.type;
  if (node.is<op::RowLoop>()) {
    require_width(node, graph_[overwritten_by(node)].type.cols());
    return {.heads = tiles_of(node, Addressing::Rectangles).column_runs};
  }
  if (node.body) {
    BodyTiles tiles = tiles_of(node, addressing_);
    const bool row_by_row = !type.is_stack() && tiles.granules.contains(type.row_axis()) &&
                            tiles.granules[type.row_axis()] == 1;
    if (row_by_row) tiles.granules.clear();
    return {.heads = tiles.column_runs,
            .row_by_row = row_by_row,
            .row_axis = tiles.row_axis,
            .keeps_to_one_axis = type.is_stack(),
            .granules = std::move(tiles.granules)};
  }
  if (const auto* scan = std::get_if<op::Scan>(&node.op)) {
    const int place = type.rank() - scan->axis;
    if (place == 1) return {.row_axis = type.row_axis(), .keeps_to_one_axis = type.is_stack()};
    const bool has_stride = std::ranges::all_of(type.leading().last(place - 2), &Extent::is_fixed);
    const bool is_block = has_stride && (addressing_ == Addressing::Any || place == 2);
    return {.row_axis = place, .keeps_to_one_axis = true, .granules = {{place, is_block ? 0 : 1}}};
  }
  if (node.is<op::Gather>())
    return {.heads = type.cols() / graph_[node.operands[0]].type.cols(), .row_by_row = true};
  if (node.is<op::Rope>())
    return {.row_by_row = type.from_end(2).size == 1 && !type.is_one_row(),
            .keeps_to_one_axis = type.is_stack()};
  if (node.is<op::SortPairs>()) require_width(node, type.cols());
  const bool takes_a_row = node.is<op::Sample, op::SortPairs>();
  return {.whole_head = takes_a_row, .row_by_row = takes_a_row};
}

/// What reading an operand asks of the op's tiles.
Reach ReachAnalysis::of_operand(const Node& node, size_t index) {
  const NodeId operand = node.operands[index];
  const Read read = read_of(graph_, node, index);
  switch (read.kind) {
    case Read::Item: return of_items(node, operand);
    case Read::Matrix:
      if (of(operand).keeps_to_one_axis || !of(operand).granules.empty() ||
          !of(operand).anchors.empty()) {
        throw must_be_stored(graph_[operand], node);
      }
      return {of(operand).heads, of(operand).whole_head, of(operand).row_by_row};
    case Read::Run:
      require_width(node, node.type.cols() / read.parts);
      return combine({.heads = read.parts, .whole_head = true}, of(operand));
    case Read::Segment: return of_segment(node, operand, read.parts);
    case Read::Parts: require_in_parts(node, operand, read.parts); break;
    case Read::Anywhere: require_anywhere(node, operand, read.parts); break;
    case Read::Address: require_view(node, operand, read.parts); break;
    case Read::Memory:
      // Row numbers are read one at a time, which another shape does not hinder.
      if (contains(operand) &&
          !(node.is<op::Gather>() && is_view(graph_[operand], op::View::Form::Reshape) &&
            !contains(graph_[operand].operands[0]))) {
        throw must_be_stored(graph_[operand], node);
      }
  }
  return {};
}

Reach ReachAnalysis::of_items(const Node& node, NodeId operand) {
  const TensorType& type = graph_[operand].type;
  const bool repeats_down = type.rows() != node.type.rows();
  const bool repeats_across = type.cols() != node.type.cols();
  Reach reach = repeats_down ? recomputed(node, operand) : of(operand);
  reach.keeps_to_one_axis |= repeats_down && !type.is_one_row();
  // A task that owns whole rows can spread a row's sum over them. Other columns are recomputed.
  const auto spans_row = [&](NodeId anchor) {
    return graph_[anchor].type.cols() == node.type.cols();
  };
  if (repeats_across && !std::ranges::all_of(reach.anchors, spans_row) &&
      !(reach.whole_head && std::ranges::any_of(reach.followers, spans_row))) {
    throw must_be_stored(graph_[reach.anchors[0]], node);
  }
  if (repeats_across && reach.anchors.empty()) reach.whole_head = false;
  return reach;
}

/// A cheap operand can be computed once for a norm's statistics, and again for each tile. An
/// anchor's result exists only in its own tile, which must therefore hold all that is reduced.
Reach ReachAnalysis::of_segment(const Node& node, NodeId operand, int64_t parts) {
  Reach reach = of(operand);
  const TensorType& type = graph_[operand].type;
  const bool is_in_blocks =
      std::ranges::any_of(reach.anchors, [&](NodeId id) { return graph_[id].is<op::Scan>(); });
  if (!fits_parts(reach, parts) || is_in_blocks) throw must_be_stored(graph_[operand], node);
  reach.heads = parts;
  reach.whole_head |= !reach.anchors.empty();
  if (reach.whole_head) require_width(node, type.cols() / parts);
  return reach;
}

/// An operand that its reader computes in tiles of the reader's choosing, perhaps many times.
const Reach& ReachAnalysis::recomputed(const Node& reader, NodeId operand) {
  const Reach& reach = of(operand);
  if (!reach.anchors.empty()) throw must_be_stored(graph_[reach.anchors[0]], reader);
  return reach;
}

void ReachAnalysis::require_in_parts(const Node& reader, NodeId operand, int64_t parts) {
  const Reach& reach = recomputed(reader, operand);
  const bool cuts_rows = reach.row_by_row || !reach.granules.empty() ||
                         (reach.keeps_to_one_axis && !reader.is<op::Attention>());
  if (!fits_parts(reach, parts) || (cuts_rows && !graph_[operand].type.is_one_row()))
    throw must_be_stored(graph_[operand], reader);
}

void ReachAnalysis::require_anywhere(const Node& reader, NodeId operand, int64_t parts) {
  const Reach& reach = recomputed(reader, operand);
  if (!fits_parts(reach, parts) || reach.needs_rectangles || reach.row_by_row ||
      !reach.granules.empty()) {
    throw must_be_stored(graph_[operand], reader);
  }
}

/// Weights, keys and tables are read by many tasks, so nothing more than an address is recomputed.
void ReachAnalysis::require_view(const Node& reader, NodeId operand, int64_t parts) {
  for (NodeId id = operand; contains(id); id = graph_[id].operands[0]) {
    if (!graph_[id].is<op::View>()) throw must_be_stored(graph_[id], reader);
    // Its rows would have to be gathered, for each tile again.
    const NodeId source = graph_[id].operands[0];
    if (limits_.is_cpu && reader.is<op::Matmul>() && graph_[id].body && contains(source) &&
        is_view(graph_[id], op::View::Form::Reshape) &&
        is_view(graph_[source], op::View::Form::Transpose))
      throw must_be_stored(graph_[source], reader);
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
