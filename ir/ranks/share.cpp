#include "ir/ranks/share.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/ranks/placement.h"

namespace logos {
namespace {

using namespace sharing;

constexpr std::string_view kPartMark = ", part ";

/// What a state's name gains, so that two steps which keep different parts do not share one buffer.
std::string described(const Part& part, const TensorType& whole) {
  const bool repeats = part.period != length_of(whole, part.side);
  return fmt::format("{}{} to {}{}", kPartMark, part.first + 1, part.end,
                     repeats ? fmt::format(" of every {}", part.period) : "");
}

class Sharer {
 public:
  Sharer(const Graph& graph, const Rank& rank)
      : old_(graph),
        ranks_(rank.count),
        placements_(placements_of(graph, rank)),
        out_{graph.scalars, {}, graph.results, graph.updates} {}

  Graph run() && {
    for (NodeId id = 0; id < old_.size(); ++id) add_own(id);
    for (Result& result : out_.results) result.node = read(result.node, std::nullopt);
    for (Update& update : out_.updates) update = {own_[update.state].id, own_[update.version].id};
    return pruned(out_);
  }

 private:
  /// A new node, and which part of an old one it is.
  struct Held {
    NodeId id;
    PartOrWhole part{};
  };

  void add_own(NodeId id) {
    const Placement& placement = placements_[id];
    Node node = old_[id];
    span_ = node.span;
    PartOrWhole part = placement.wanted;
    if (part && node.is<op::State>()) {
      node.type = type_of_part(node.type, *part);
      if (node.type != old_[id].type) node.name += described(*part, old_[id].type);
    } else if (std::optional<Cut> cut = part ? cut_of(old_, id, *part) : std::nullopt) {
      node = std::move(cut->node);
      part = cut->computed;
    }
    for (size_t place = 0; place < node.operands.size(); ++place) {
      NodeId& operand = node.operands[place];
      const bool as_it_is =
          node.is_second_result() || std::ranges::count(placement.terms, operand) != 0;
      operand = as_it_is ? own_[operand].id
                         : read(operand, placement.operands.empty() ? std::nullopt
                                                                    : placement.operands[place]);
    }
    if (node.is<op::StateAfter>()) node.type = out_[overwritten_by(out_[node.operands[0]])].type;

    if (node.is<op::Split>() || (part && takes_all_columns(node))) {
      own_.push_back({node.operands[0], part});
    } else if (node.is<op::Gather>() && placement.way == Placement::Term) {
      own_.push_back({own_rows(std::move(node), *placement.operands[0])});
    } else {
      own_.push_back({out_.add(std::move(node)), part});
    }
  }

  bool takes_all_columns(const Node& node) const {
    // The only slices that are cut keep the order of their columns.
    return is_view(node, op::View::Form::Slice) && out_[node.operands[0]].type == node.type;
  }

  /// An old value, or a part of it. The ranks' sum is made when it is first read, so that it never
  /// comes between an op and its second result.
  NodeId read(NodeId id, const PartOrWhole& wanted) {
    if (const auto known = reads_.find({id, wanted}); known != reads_.end()) return known->second;
    const Placement::Way way = placements_[id].way;
    const bool is_summed = way == Placement::Term || way == Placement::Gathered;
    NodeId result = own_[id].id;
    if (wanted) {
      result = select(is_summed ? Held{read(id, std::nullopt)} : own_[id], *wanted);
    } else if (is_summed) {
      const Node& old = old_[id];
      const NodeId term = way == Placement::Term ? result : among_zeros(id);
      result = out_.add({op::RankSum{ranks_}, {term}, old.type, old.span, old.name});
    }
    return reads_[{id, wanted}] = result;
  }

  /// `wanted` lies within what is held.
  NodeId select(const Held& held, Part wanted) {
    if (held.part) {
      wanted = {wanted.side, wanted.first - held.part->first, wanted.end - held.part->first,
                held.part->size()};
    }
    return select(held.id, wanted);
  }

  NodeId select(NodeId id, const Part& part) {
    if (part.size() == part.period) return id;
    if (const auto known = selections_.find({id, part}); known != selections_.end())
      return known->second;
    Node node = out_[id];
    const TensorType type = type_of_part(node.type, part);
    const bool keeps_blocks =
        part.side == Side::Rows ||
        (part.period % block_of(out_, id) == 0 && part.in_whole(block_of(out_, id)) == part);
    if (node.is<op::Quantize>() && keeps_blocks) {
      // Rounding comes last, since it says how the part is stored.
      node.operands[0] = select(node.operands[0], part);
    } else if (part.side == Side::Columns) {
      node = {slicing(node.type, part.size(), part.first, part.period), {id}, type, span_};
    } else if (node.is<op::Gather>() && out_[node.operands[1]].type.cols() == 1 &&
               out_[node.operands[1]].type.rank() == 2) {
      // Choosing among the row numbers leaves the other ranks' rows unread.
      node.operands[1] = select(node.operands[1], part);
    } else {
      node = {op::Gather{}, {id, row_numbers(part, type.rows())}, type, span_};
    }
    node.type = type;
    return selections_[{id, part}] = out_.add(std::move(node));
  }

  /// The rank's own share in its place, and zeros elsewhere. The ranks' sum of these is exact.
  NodeId among_zeros(NodeId id) {
    const TensorType& type = old_[id].type;
    const Part& share = *placements_[id].wanted;
    const NodeId own = select(own_[id], share);
    op::View repeating = slicing(out_[own].type, share.size(), 0, share.size());
    repeating.map.back().offset = {share.size() - share.first % share.size()};
    repeating.map.back().modulus = share.size();
    Tensor is_own(DType::F32, 1, type.cols());
    for (int64_t column = share.first; column < share.end; ++column) is_own.set_real(column, 1);
    const NodeId mask = constant(is_own.shaped({type.cols()}));
    return zero_unless(mask, out_.add({repeating, {own}, type, span_}));
  }

  /// A lookup in a table of which this rank has `share`, with zeros for the other ranks' rows.
  NodeId own_rows(Node gather, const Part& share) {
    // A table of the places, unlike arithmetic, keeps the check that each number names a row.
    Tensor places(DType::I64, share.period, 1);
    for (int64_t row = 0; row < share.period; ++row)
      places.set_int(row, std::clamp(row, share.first, share.end - 1) - share.first + 1);
    const NodeId numbers = gather.operands[1];
    const TensorType type = out_[numbers].type;
    const NodeId place = out_.add({op::Gather{}, {constant(places), numbers}, type, span_});
    const NodeId found =
        out_.add({op::Map{Pointwise::Add}, {place, number(Kind::Int, share.first)}, type, span_});
    const NodeId is_own = out_.add({op::Map{Pointwise::Equal}, {found, numbers}, type, span_});
    gather.operands[1] = place;
    return zero_unless(is_own, out_.add(std::move(gather)));
  }

  NodeId zero_unless(NodeId condition, NodeId value) {
    const NodeId zero = number(Kind::Real, 0);
    return out_.add({op::Map{Pointwise::Where}, {condition, value, zero}, out_[value].type, span_});
  }

  /// Every layer asks for the same few.
  NodeId row_numbers(const Part& part, int64_t count) {
    const auto [entry, is_new] = row_numbers_.try_emplace({part, count});
    if (!is_new) return entry->second;
    Tensor numbers(DType::I64, count, 1);
    for (int64_t row = 0; row < count; ++row)
      numbers.set_int(row, row / part.size() * part.period + part.first + row % part.size() + 1);
    return entry->second = constant(numbers);
  }

  NodeId constant(const Tensor& data) {
    return out_.add({op::Constant{data}, {}, type_of(data), span_});
  }

  NodeId number(Kind kind, int64_t value) {
    return out_.add(
        {op::Number{static_cast<double>(value), value}, {}, TensorType::of(kind, {}), span_});
  }

  const Graph& old_;
  int64_t ranks_;
  std::vector<Placement> placements_;
  Graph out_;
  Span span_{};            ///< Of the node that is being added.
  std::vector<Held> own_;  ///< What this rank computes of each old node.
  std::map<std::pair<NodeId, PartOrWhole>, NodeId> reads_;
  std::map<std::pair<NodeId, Part>, NodeId> selections_;
  std::map<std::pair<Part, int64_t>, NodeId> row_numbers_;
};

}  // namespace

Graph share_of_rank(const Graph& graph, int64_t index, int64_t count) {
  return Sharer(graph, {index, count}).run();
}

std::string_view whole_state_name(std::string_view name) {
  return name.substr(0, name.rfind(kPartMark));
}

}  // namespace logos
