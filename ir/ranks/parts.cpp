#include "ir/ranks/parts.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/body.h"
#include "ir/formats.h"

namespace logos::sharing {
namespace {

/// Some whole heads of those that a result has.
struct Heads {
  int64_t first;
  int64_t end;
  int64_t all;

  int64_t size() const { return end - first; }

  /// The same heads of a tensor that has them all along this side.
  Part of(const TensorType& type, Side side = Side::Columns) const {
    const int64_t length = length_of(type, side);
    return {side, first * (length / all), end * (length / all), length};
  }

  /// Each group serves equally many heads, so heads in several groups take all of those groups.
  std::pair<Heads, Heads> with_groups(int64_t groups) const {
    const int64_t served = all / groups;
    const Heads read{first / served, ceil_div(end, served), groups};
    return {read.size() == 1 ? *this : Heads{read.first * served, read.end * served, all}, read};
  }
};

/// The body for a result that starts `by` further along one variable, and reads these parts.
std::shared_ptr<const Graph> shifted(const Graph& old, int slot, int64_t by,
                                     const std::vector<PartOrWhole>& operands) {
  Graph body{{}, {}, old.results, {}};
  BodyBuilder add(body);
  const auto moved = [&](NodeId index, int64_t distance) {
    return distance == 0 ? index : add.map(Pointwise::Add, index, distance);
  };
  std::vector<NodeId> new_id;
  for (const Node& source : old.nodes) {
    Node node = source;
    for (NodeId& operand : node.operands) operand = new_id[operand];
    const auto* item = std::get_if<op::Item>(&node.op);
    if (item != nullptr && (item->operand == kNone || operands[item->operand])) {
      // A loop's state has a row for each column of the result.
      const bool is_state = item->operand == kNone;
      const size_t axis = is_state ? 0 : node.operands.size() - 1;
      const int64_t first = is_state ? by : operands[item->operand]->first;
      node.operands[axis] = slot_of(old[source.operands[axis]]) == slot
                                ? moved(add.variable(slot), by - first)
                                : moved(node.operands[axis], -first);
    }
    new_id.push_back(moved(body.add(std::move(node)), slot_of(source) == slot ? by : 0));
  }
  body.renumber_ends(new_id);
  return std::make_shared<const Graph>(pruned(body));
}

/// The bounds of each Int of a body, while it gives these columns.
std::vector<Interval> intervals_in(const Graph& graph, const Node& owner, const Part& columns) {
  const Graph& body = *owner.body;
  std::map<int, Interval> variables{
      {variable::kColumn, Interval::of(columns.first + 1, columns.end)}};
  if (owner.is<op::RowLoop>())
    variables[variable::kItem] = Interval::of(1, graph[owner.operands.back()].type.cols());
  for (const Node& node : body.nodes) {
    if (!node.is<op::Fold>()) continue;
    const auto first = literal_of(body[node.operands[0]]);
    const auto last = literal_of(body[node.operands[1]]);
    const Interval own = first && last && first <= last ? Interval::of(*first, *last) : Interval{};
    Interval& all = variables.try_emplace(node.as<op::Fold>().slot, own).first->second;
    all = hull(all, own);
  }
  std::vector<Interval> intervals;
  for (const Node& node : body.nodes) {
    Interval own;
    if (const std::optional<int64_t> value = literal_of(node)) {
      own = Interval::of(*value, *value);
    } else if (node.is<op::Input>()) {
      own = variables[slot_of(node)];
    } else if (node.is<op::Map>() && node.type.kind == Kind::Int) {
      own = bounds_of(body, node, [&](NodeId operand) { return intervals[operand]; });
    }
    intervals.push_back(own);
  }
  return intervals;
}

class Cutter {
 public:
  Cutter(const Graph& graph, NodeId id, const Part& wanted)
      : graph_(graph),
        id_(id),
        node_(graph[id]),
        cut_{wanted, node_, std::vector<PartOrWhole>(node_.operands.size())} {}

  std::optional<Cut> run() && {
    if (!std::visit([&](auto& op) { return rule(op); }, cut_.node.op)) return std::nullopt;
    cut_.node.type = type_of_part(node_.type, cut_.computed);
    return std::move(cut_);
  }

 private:
  const TensorType& operand(size_t place) const { return graph_[node_.operands[place]].type; }
  int64_t width() const { return node_.type.cols(); }
  bool is_one_range() const { return cut_.computed.period == width(); }

  Heads widen_to_heads(int64_t heads) {
    const int64_t unit = width() / heads;
    cut_.computed = cut_.computed.in_whole(unit);
    return {cut_.computed.first / unit, cut_.computed.end / unit, heads};
  }

  /// Widens to whole heads and groups, and gives the operator their numbers.
  template <class Grouped>
  std::pair<Heads, Heads> widen_to_groups(Grouped& op) {
    const auto [heads, groups] = widen_to_heads(op.heads).with_groups(op.groups);
    cut_.computed = heads.of(node_.type);
    cut_.group_width = width() / op.groups;
    op.heads = heads.size();
    op.groups = groups.size();
    return {heads, groups};
  }

  /// For an op whose `reads` say that a column needs the same column, or the run that it is in.
  bool by_reads(int64_t unit = 1) {
    const auto is_in_place = [&](size_t place) {
      const Read::Kind kind = read_of(graph_, node_, place).kind;
      return (kind == Read::Item || kind == Read::Run || kind == Read::Segment) &&
             operand(place).cols() == width();
    };
    for (size_t place = 0; place < node_.operands.size(); ++place) {
      const Read read = read_of(graph_, node_, place);
      if (is_in_place(place) && read.kind != Read::Item)
        unit = std::lcm(unit, width() / read.parts);
    }
    if (unit == width() || cut_.computed.period % unit != 0) return false;
    cut_.computed = cut_.computed.in_whole(unit);
    for (size_t place = 0; place < node_.operands.size(); ++place) {
      if (is_in_place(place)) cut_.operands[place] = cut_.computed;
    }
    return true;
  }

  /// Each operand is needed as far as the indices of the body's reads can go.
  bool by_body() {
    if (!is_one_range() || node_.type.rank() == 0) return false;
    const Graph& body = *node_.body;
    const std::vector<Interval> intervals = intervals_in(graph_, node_, cut_.computed);
    const std::vector<Variables> variables = variables_read(body);
    std::vector<bool> is_whole(node_.operands.size());
    for (const Node& read : body.nodes) {
      const auto* item = std::get_if<op::Item>(&read.op);
      if (item == nullptr || item->operand == kNone) continue;
      const TensorType& type = operand(item->operand);
      if (read.operands.empty() || !type.from_end(1).is_fixed() ||
          has_axis(item->checked, static_cast<int>(read.operands.size()) - 1) ||
          (variables[read.operands.back()] & only(variable::kColumn)) == 0) {
        is_whole[item->operand] = true;
        continue;
      }
      const auto within = [&](double index) {
        return static_cast<int64_t>(std::clamp(index, 1.0, static_cast<double>(type.cols())));
      };
      const Interval span = intervals[read.operands.back()];
      const Part own{Side::Columns, within(span.low) - 1, within(span.high), type.cols()};
      PartOrWhole& all = cut_.operands[item->operand];
      all = all ? covering(*all, own) : own;
    }
    for (size_t place = 0; place < is_whole.size(); ++place) {
      if (is_whole[place]) cut_.operands[place].reset();
    }
    cut_.node.body = shifted(body, variable::kColumn, cut_.computed.first, cut_.operands);
    return true;
  }

  /// A recurrent op's state has a row for each of its columns.
  bool with_rows_of_state() {
    Part& rows = cut_.operands.back().emplace(cut_.computed);
    rows.side = Side::Rows;
    return operand(node_.operands.size() - 1).rows() == width();
  }

  template <class Other>
  bool rule(Other& /*op*/) {
    return false;
  }

  bool rule(op::Map& /*op*/) { return by_reads(); }
  bool rule(op::Norm& /*op*/) { return by_reads(); }
  bool rule(op::Rope& /*op*/) { return by_reads(); }
  bool rule(op::Hadamard& /*op*/) { return by_reads(); }
  bool rule(op::Quantize& /*op*/) { return by_reads(block_of(graph_, id_)); }
  bool rule(op::Formula& /*op*/) { return by_body(); }
  bool rule(op::RowLoop& /*op*/) { return by_body() && with_rows_of_state(); }

  bool rule(op::SetRows& /*op*/) {
    const int64_t block = block_of(graph_, id_);
    if (cut_.computed.period % block != 0) return false;
    cut_.operands[0] = cut_.operands[1] = cut_.computed = cut_.computed.in_whole(block);
    return true;
  }

  bool rule(op::CausalConv& /*op*/) {
    cut_.operands[0] = cut_.operands[1] = cut_.operands.back() = cut_.computed;
    return true;
  }

  /// The rows stand side by side, as the biases of a token's experts do.
  bool rule(op::Gather& /*op*/) {
    const int64_t block = block_of(graph_, node_.operands[0]);
    if (cut_.computed.period != operand(0).cols()) return false;
    cut_.operands[0] = cut_.computed = cut_.computed.in_whole(block);
    return true;
  }

  bool rule(op::Join& join) {
    if (!is_one_range() || join.heads == 1) return false;
    const Heads heads = widen_to_heads(join.heads);
    cut_.operands = {heads.of(operand(0)), heads.of(operand(1))};
    join.heads = heads.size();
    return true;
  }

  bool rule(op::View& view) {
    if (view.map.empty()) {
      cut_.operands[0] = cut_.computed;
      return true;
    }
    const int last = node_.type.rank() - 1;
    const auto counts_columns = [&](const op::Index::Term& term) { return term.axis == last; };
    op::Index& index = view.map.back();
    if (!is_one_range() || !operand(0).from_end(1).is_fixed() || index.terms.empty() ||
        !std::ranges::all_of(index.terms, counts_columns) || index.offset.scalar != kNone ||
        index.divisor != 1 || index.modulus != 0) {
      return false;
    }
    for (const op::Index& other : std::span(view.map).first(view.map.size() - 1)) {
      if (std::ranges::any_of(other.terms, counts_columns)) return false;
    }
    // The view takes `keep` columns from every `unit`, or else one run of them.
    const op::Index::Term& outer = index.terms.front();
    const int64_t keep = outer.divisor;
    const int64_t unit = outer.factor;
    const op::Index::Term& inner = index.terms.back();
    const bool has_inner =
        index.terms.size() == 2 && inner.factor == 1 && inner.divisor == 1 && inner.modulus == keep;
    if (outer.modulus != 0 || unit < keep || !(has_inner || (index.terms.size() == 1 && keep == 1)))
      return false;
    const int64_t start = unit == 1 ? index.offset.offset : 0;
    if (index.offset.offset - start + keep > unit || width() % keep != 0 ||
        start + width() / keep * unit > operand(0).cols()) {
      return false;
    }
    const Heads runs = widen_to_heads(width() / keep);
    cut_.operands[0] = {Side::Columns, start + runs.first * unit, start + runs.end * unit,
                        operand(0).cols()};
    index.offset.offset -= start;
    return true;
  }

  bool rule(op::Matmul& matmul) {
    const MatmulShape shape = matmul_shape(graph_, node_);
    if (cut_.computed.period == shape.n) {
      if (!matmul.out_by_in)
        cut_.computed = cut_.computed.in_whole(block_of(graph_, node_.operands[1]));
      Part& weight = cut_.operands[1].emplace(cut_.computed);
      weight.side = matmul.out_by_in ? Side::Rows : Side::Columns;
      return true;
    }
    if (!is_one_range() || experts_of(node_) != kNone) return false;
    const Heads heads = widen_to_heads(matmul.heads);
    cut_.operands[0] = heads.of(operand(0));
    if (shape.blocks > 1) cut_.operands[1] = heads.of(operand(1), Side::Rows);
    matmul.heads = heads.size();
    return true;
  }

  bool rule(op::Attention& attention) {
    if (!is_one_range() || attention.heads == 1 || second_result_of(graph_, id_) != kNone)
      return false;
    const auto [heads, groups] = widen_to_groups(attention);
    cut_.operands[0] = heads.of(operand(0));
    if (groups.all > 1) {
      for (const size_t place : {1, 2}) cut_.operands[place] = groups.of(operand(place));
    }
    if (const size_t sinks = places_of(attention).sinks; attention.has_sinks)
      cut_.operands[sinks] = heads.of(operand(sinks));
    if (node_.body)
      cut_.node.body = shifted(*node_.body, variable::kHead, heads.first, cut_.operands);
    return true;
  }

  bool rule(op::GatedDelta& delta) {
    if (!is_one_range() || delta.heads % delta.groups != 0) return false;
    const int64_t all = delta.heads;
    if (delta.groups_neighbours || delta.groups == all) {
      const Heads groups = widen_to_groups(delta).second;
      for (const size_t place : {0, 1}) cut_.operands[place] = groups.of(operand(place));
    } else {
      // The heads read the groups in turn, so a rank takes whole turns and every group.
      delta.heads = widen_to_heads(all / delta.groups).size() * delta.groups;
    }
    const Heads heads = widen_to_heads(all);
    for (const size_t place : {2, 3, 4, 5}) cut_.operands[place] = heads.of(operand(place));
    return with_rows_of_state();
  }

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  Cut cut_;
};

}  // namespace

int64_t length_of(const TensorType& type, Side side) {
  return side == Side::Rows ? type.rows() : type.cols();
}

Part covering(const Part& a, const Part& b) {
  return {a.side, std::min(a.first, b.first), std::max(a.end, b.end), a.period};
}

TensorType type_of_part(TensorType type, const Part& part) {
  const int64_t length = length_of(type, part.side) / part.period * part.size();
  if (length != length_of(type, part.side))
    (part.side == Side::Rows ? type.shape.front() : type.shape.back()).size = length;
  return type;
}

std::optional<Cut> cut_of(const Graph& graph, NodeId id, const Part& wanted) {
  const TensorType& type = graph[id].type;
  if (wanted.side != Side::Columns || type.cols() == 1 || !type.from_end(1).is_fixed())
    return std::nullopt;
  std::optional<Cut> cut = Cutter(graph, id, wanted).run();
  // Only a matrix is cut by rows.
  for (size_t place = 0; cut && place < cut->operands.size(); ++place) {
    const PartOrWhole& part = cut->operands[place];
    if (part && part->side == Side::Rows && graph[graph[id].operands[place]].type.rank() != 2)
      return std::nullopt;
  }
  return cut;
}

Side summed_side(const Node& matmul) {
  return matmul.as<op::Matmul>().out_by_in ? Side::Columns : Side::Rows;
}

int64_t block_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.is<op::Split>() || node.traits().only_moves) {
    const NodeId source = node.operands[0];
    const int64_t block = block_of(graph, source);
    const auto* view = std::get_if<op::View>(&node.op);
    const bool cuts_blocks =
        view != nullptr && view->run_of_columns(graph[source].type, node.type) % block != 0;
    return cuts_blocks ? 1 : block;
  }
  const BlockFormat* blocks = block_format(constant_type(graph, id));
  return blocks != nullptr ? blocks->size : 1;
}

}  // namespace logos::sharing
