#include "ir/ranks/placement.h"

#include <algorithm>
#include <numeric>

namespace logos::sharing {
namespace {

/// Shares are whole blocks of this many where the length allows, so that --weights and
/// --activations round the same blocks as they do on one rank.
constexpr int64_t kRoundedBlock = 32;

/// How a value would best be divided among the ranks.
struct Grain {
  std::optional<Side> side{};  ///< If it is a split weight, or follows one along this side.
  int64_t unit = 1;            ///< Ranks whose shares are multiples of this repeat no work.
};

/// What a value's readers need of it, so far.
struct Need {
  bool is_read = false;
  PartOrWhole part{};

  void add(const PartOrWhole& more) {
    const bool fit = part && more && part->side == more->side && part->period == more->period;
    part = !is_read ? more : fit ? PartOrWhole(covering(*part, *more)) : std::nullopt;
    is_read = true;
  }
};

class Placer {
 public:
  Placer(const Graph& graph, const Rank& rank)
      : graph_(graph),
        rank_(rank),
        is_constant_(load_time_nodes(graph)),
        readers_(readers_of(graph)),
        is_result_(graph.nodes.size()),
        needs_(graph.nodes.size()),
        placements_(graph.nodes.size()) {
    for (const Result& result : graph.results) {
      is_result_[result.node] = true;
      needs_[result.node].add(std::nullopt);
    }
  }

  /// The marks are followed forwards, to find the sums. Then what each sum's term reads is followed
  /// backwards, which finds the heads, the cache's columns and the rows of the earlier weights.
  std::vector<Placement> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      place_term(id);
      grains_.push_back(placements_[id].way == Placement::Term ? Grain{} : grain_of(id));
    }
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (graph_[id].is<op::StateAfter>() && !needs_[id].is_read) continue;
      if (placements_[id].way != Placement::Term) place_part(id);
      const std::vector<NodeId>& operands = graph_[id].operands;
      const std::vector<PartOrWhole>& parts = placements_[id].operands;
      for (size_t place = 0; place < operands.size(); ++place)
        needs_[operands[place]].add(parts.empty() ? std::nullopt : parts[place]);
    }
    return std::move(placements_);
  }

 private:
  /// This rank's share, in whole blocks, and in whole `preferred` units if there are enough.
  /// Returns no value if some rank would get nothing.
  PartOrWhole share_of(Side side, int64_t length, int64_t preferred, int64_t block = 1) const {
    if (length % kRoundedBlock == 0) block = std::lcm(block, kRoundedBlock);
    for (const int64_t unit : {std::lcm(preferred, block), block}) {
      const int64_t units = length / unit;
      if (length % unit != 0 || units < rank_.count) continue;
      return Part{side, rank_.index * units / rank_.count * unit,
                  (rank_.index + 1) * units / rank_.count * unit, length};
    }
    return std::nullopt;
  }

  void place_term(NodeId id) {
    const Node& node = graph_[id];
    if (is_constant_[id] || node.type.kind != Kind::Real) return;
    Placement own{Placement::Term};
    if (node.is<op::Matmul>()) own.operands = terms_of_matmul(node);
    if (node.is<op::Gather>()) own.operands = terms_of_lookup(node);
    own.terms = own.operands.empty() ? linear_terms(id) : std::vector<NodeId>{};
    if (!own.operands.empty() || !own.terms.empty()) placements_[id] = std::move(own);
  }

  std::vector<PartOrWhole> terms_of_matmul(const Node& matmul) const {
    const NodeId x = matmul.operands[0];
    const NodeId weight = matmul.operands[1];
    const Side side = summed_side(matmul);
    const bool is_inferred = !grains_[weight].side && is_constant_[weight] &&
                             grains_[x].side == Side::Columns && matmul.as<op::Matmul>().heads == 1;
    if ((grains_[weight].side != side && !is_inferred) || graph_[weight].type.rank() != 2)
      return {};
    const int64_t block =
        std::lcm(block_of(graph_, x), side == Side::Columns ? block_of(graph_, weight) : 1);
    PartOrWhole share = share_of(side, matmul_shape(graph_, matmul).k,
                                 std::lcm(grains_[x].unit, grains_[weight].unit), block);
    if (!share) return {};
    std::vector<PartOrWhole> parts(matmul.operands.size());
    parts[1] = share;
    share->side = Side::Columns;
    parts[0] = share;
    return parts;
  }

  /// Each rank looks up the rows that it has, and gives zeros for the others.
  std::vector<PartOrWhole> terms_of_lookup(const Node& gather) const {
    const Grain& grain = grains_[gather.operands[0]];
    const TensorType& table = graph_[gather.operands[0]].type;
    if (grain.side != Side::Rows || table.rank() != 2 || !table.is_fixed() ||
        gather.type.cols() != table.cols()) {
      return {};
    }
    const PartOrWhole share = share_of(Side::Rows, table.rows(), grain.unit);
    return share ? std::vector<PartOrWhole>{share, std::nullopt} : std::vector<PartOrWhole>{};
  }

  /// The terms whose sum can wait until after this op. So a token's experts, and the shared one,
  /// take one exchange between them.
  std::vector<NodeId> linear_terms(NodeId id) const {
    const Node& node = graph_[id];
    const auto can_wait = [&](size_t place) {
      const NodeId term = node.operands[place];
      return placements_[term].way == Placement::Term && readers_[term].size() == 1 &&
             !is_result_[term] && graph_[term].type.items() >= node.type.items() &&
             std::ranges::count(node.operands, term) == 1;
    };
    const auto* map = std::get_if<op::Map>(&node.op);
    const auto is = [&](Pointwise function) { return map != nullptr && map->function == function; };
    if ((is(Pointwise::Add) || is(Pointwise::Subtract)) && can_wait(0) && can_wait(1))
      return node.operands;
    if ((is(Pointwise::Multiply) || node.is<op::MixHeads>()) && can_wait(0))
      return {node.operands[0]};
    if (is(Pointwise::Multiply) && can_wait(1)) return {node.operands[1]};
    return {};
  }

  Grain grain_of(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto* mark = std::get_if<op::Split>(&node.op))
      return {mark->axis == node.type.rank() - 1 ? Side::Columns : Side::Rows, mark->unit};
    if (is_constant_[id] || permutation_of(graph_, node)) return grain_of_weight(node);

    const int64_t width = node.type.cols();
    const std::optional<Cut> cut = allowed_cut(id, {Side::Columns, 0, 1, width});
    if (!cut) return {};
    const bool by_groups = cut->group_width != 0 && width / cut->group_width >= rank_.count;
    Grain grain{.unit = by_groups ? cut->group_width : cut->computed.size()};
    for (size_t place = 0; place < node.operands.size(); ++place) {
      const PartOrWhole& part = cut->operands[place];
      const Grain& own = grains_[node.operands[place]];
      if (!part) continue;
      if (own.side == part->side) grain.side = Side::Columns;
      if (part->period == width && width % own.unit == 0)
        grain.unit = std::lcm(grain.unit, own.unit);
    }
    return grain;
  }

  /// A weight stays split when it is rearranged, scaled or rounded.
  Grain grain_of_weight(const Node& node) const {
    const auto marked = std::ranges::find_if(
        node.operands, [&](NodeId operand) { return grains_[operand].side.has_value(); });
    if (marked == node.operands.end() || !node.is<op::View, op::Gather, op::Map, op::Quantize>())
      return {};
    Grain grain = grains_[*marked];
    if (is_view(node, op::View::Form::Transpose)) {
      if (node.type.rank() != 2 || !permutation_of(graph_, node)) return {};
      grain.side = grain.side == Side::Rows ? Side::Columns : Side::Rows;
    }
    return grain;
  }

  /// A state is held in part only if all its versions are. That is so if only the last is read.
  bool may_write_in_part(NodeId id) const {
    const NodeId after = second_result_of(graph_, id);
    if (after != kNone && (!readers_[after].empty() || is_result_[after])) return false;
    const NodeId state = overwritten_by(graph_[id]);
    const auto* leaf = std::get_if<op::State>(&graph_[state].op);
    return leaf != nullptr && leaf->start.empty() && readers_[state].size() == 1 &&
           !is_result_[state] && std::ranges::count(graph_[id].operands, state) == 1 &&
           std::ranges::none_of(
               readers_[id], [&](NodeId reader) { return overwritten_by(graph_[reader]) == id; });
  }

  std::optional<Cut> allowed_cut(NodeId id, const Part& wanted) const {
    const Node& node = graph_[id];
    if (is_constant_[id] || (overwritten_by(node) != kNone && !may_write_in_part(id)))
      return std::nullopt;
    // Cutting a cache or another computed right side would only add a copy.
    if (node.is<op::Matmul>() && !is_constant_[node.operands[1]] &&
        !graph_[source_of_items(graph_, node.operands[1])].is<op::Split, op::Input>()) {
      return std::nullopt;
    }
    return cut_of(graph_, id, wanted);
  }

  /// A sum across the ranks gives float32 Reals, and is no version of a table.
  bool can_be_gathered(NodeId id) const {
    const Node& node = graph_[id];
    return grains_[id].side == Side::Columns && node.type.kind == Kind::Real &&
           !node.is<op::Quantize, op::SetRows>();
  }

  void place_part(NodeId id) {
    const Node& node = graph_[id];
    const PartOrWhole& needed = needs_[id].part;
    if (node.is<op::State>()) {
      const NodeId writer = readers_[id].empty() ? kNone : readers_[id].front();
      if (writer != kNone && overwritten_by(graph_[writer]) == id && placements_[writer].wanted)
        placements_[id] = {Placement::InPart, needed};
      return;
    }
    if (std::optional<Cut> cut = needed ? allowed_cut(id, *needed) : std::nullopt) {
      placements_[id] = {Placement::InPart, needed, std::move(cut->operands)};
      return;
    }
    if (!can_be_gathered(id)) return;
    const PartOrWhole share = share_of(Side::Columns, node.type.cols(), grains_[id].unit);
    if (std::optional<Cut> cut = share ? allowed_cut(id, *share) : std::nullopt)
      placements_[id] = {Placement::Gathered, share, std::move(cut->operands)};
  }

  const Graph& graph_;
  Rank rank_;
  std::vector<bool> is_constant_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<bool> is_result_;
  std::vector<Grain> grains_;
  std::vector<Need> needs_;
  std::vector<Placement> placements_;
};

}  // namespace

std::vector<Placement> placements_of(const Graph& graph, const Rank& rank) {
  return Placer(graph, rank).run();
}

}  // namespace logos::sharing
