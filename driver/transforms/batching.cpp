#include "driver/transforms/batching.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/body.h"

namespace logos {
namespace {

/// What becomes of a value.
enum class Lift : uint8_t {
  Shared,  ///< It is the same for every row.
  Rows,    ///< Its one row becomes one for each row of the batch.
  Stack,   ///< It is state, or a view of state: the sequences' copies stand one below another.
};

class Batcher {
 public:
  Batcher(const Trace& one_row, NodeId tokens, ScalarId position, const BatchShape& shape)
      : old_(one_row.graph),
        tokens_(tokens),
        position_(position),
        shape_(shape),
        span_(old_[tokens].span),
        out_{{old_.scalars, {}, old_.results, old_.updates}, one_row.bindings, {}} {}

  Trace run() && {
    out_.graph.scalars.push_back({std::string(kBatchRows), 1, shape_.most_rows, span_});
    out_.bindings.scalars.push_back(1);
    positions_ = add_input(out_, kBatchPositions, rows_of(Kind::Int, 1), span_);
    sequences_ = add_input(out_, kBatchSequences, rows_of(Kind::Int, 1), span_);
    for (NodeId id = 0; id < old_.size(); ++id) add(id);
    for (Result& result : out_.graph.results) result.node = in_rows(result.node);
    for (Update& update : out_.graph.updates) {
      update = {new_id_[update.state], new_id_[update.version]};
    }
    out_.graph = pruned(out_.graph);
    return std::move(out_);
  }

 private:
  TensorType rows_of(Kind kind, int64_t cols) const {
    return {kind, shape_.most_rows, cols, static_cast<ScalarId>(old_.scalars.size())};
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    throw Error({.code = "E0506",
                 .span = span_,
                 .headline = fmt::format("several prompts cannot share a step: {}", reason),
                 .help = "give the prompts one at a time"});
  }

  void add(NodeId id) {
    Node node = old_[id];
    span_ = node.span;
    const Lift lift = lift_of(id);
    if (lift == Lift::Rows) {
      if (!node.type.is_one_row() || node.type.rank() != 2)
        refuse("for one token, this gives several rows");
      node.type = rows_of(node.type.kind, node.type.cols());
    } else if (lift == Lift::Stack) {
      node.type.shape[0].size *= shape_.sequences;
    }
    for (size_t index = 0; index < node.operands.size(); ++index) {
      node.operands[index] = operand_for(old_[id], index, lift);
    }
    if (lift != Lift::Shared) place_each_row(old_[id], node);
    lifts_.push_back(lift);
    new_id_.push_back(out_.graph.add(std::move(node)));
  }

  Lift lift_of(NodeId id) const {
    const Node& node = old_[id];
    if (node.is<op::State, op::StateAfter>()) return Lift::Stack;
    if ((node.is<op::SetRows, op::Quantize>() || is_view(node, op::View::Form::Slice)) &&
        lifts_[node.operands[0]] == Lift::Stack) {
      return Lift::Stack;
    }
    const bool varies = std::ranges::any_of(
        node.operands, [&](NodeId operand) { return lifts_[operand] != Lift::Shared; });
    return id == tokens_ || varies || reads_a_scalar(node) ? Lift::Rows : Lift::Shared;
  }

  bool has_a_row_for_each(const Node& node, size_t index) const {
    if (node.is<op::Attention>()) {
      return index == 0 || node.operands[index] == optional_operands(node).pages;
    }
    if (node.is<op::GatedDelta>()) return index < 6;
    if (node.is<op::SetRows>()) return index == 1;
    if (node.is<op::LogSumExp>()) return true;
    return node.is<op::Rope, op::CausalConv>() ? index == 0
                                               : read_of(old_, node, index).is_in_own_row;
  }

  static bool may_be_state(const Node& node, size_t index) {
    if (node.is<op::Attention>()) return index == 1 || index == 2;
    if (node.is<op::Matmul>()) return index == 1 && experts_of(node) == kNone;
    return node.operands[index] == overwritten_by(node);
  }

  NodeId operand_for(const Node& node, size_t index, Lift lift) {
    const NodeId operand = node.operands[index];
    const Lift found = lifts_[operand];
    if (lift == Lift::Shared || (lift == Lift::Stack && index == 0)) return new_id_[operand];
    if (found == Lift::Stack) {
      if (!may_be_state(node, index)) refuse("this reads state other than as a cache");
      return new_id_[operand];
    }
    if (operand == overwritten_by(node)) refuse("this changes a tensor that is not state");
    if (has_a_row_for_each(node, index)) {
      return node.is<op::Map>() ? new_id_[operand] : in_rows(operand);
    }
    if (found == Lift::Rows && !node.is<op::Formula, op::RowLoop>())
      refuse("this takes a token's value as a table");
    return new_id_[operand];
  }

  /// A shared row is repeated.
  NodeId in_rows(NodeId id) {
    if (lifts_[id] == Lift::Rows) return new_id_[id];
    if (lifts_[id] == Lift::Stack || !old_[id].type.is_one_row()) refuse("a result is a table");
    return repeated(new_id_[id]);
  }

  /// A map's operands repeat to its shape, and this one changes nothing else.
  NodeId repeated(NodeId row) { return map(Pointwise::Max, row, row); }

  /// Replaces the one position and the one state by those of each row.
  void place_each_row(const Node& old, Node& node) {
    // Any other op's body follows from its attributes.
    node.body = nullptr;
    if (old.body && old.is<op::Formula, op::Attention, op::RowLoop>()) lift_body(old, node);
    if (auto* rope = std::get_if<op::Rope>(&node.op); rope != nullptr && rope->first_row) {
      for (const size_t table : {1, 2}) {
        node.operands[table] = gathered(node.operands[table], *rope->first_row);
      }
      rope->first_row.reset();
    } else if (is_view(node, op::View::Form::Rows)) {
      node.operands.push_back(positions(node.as<op::View>().first_row()));
      node.op = op::Gather{};
    } else if (auto* set = std::get_if<op::SetRows>(&node.op)) {
      if (set->first_row.scalar == kNone || scattered_rows_of(old) != kNone) {
        refuse("this writes state elsewhere than at the position");
      }
      NodeId rows = positions(set->first_row);
      if (set->wraps) {
        const NodeId from_zero = map(Pointwise::Subtract, rows, number(1));
        rows = map(Pointwise::Add, map(Pointwise::Modulo, from_zero, number(old.type.rows())),
                   number(1));
      }
      node.operands.push_back(in_own_stack(rows, old.type.rows()));
      *set = {.first_row = {}, .adds = set->adds};
    } else if (node.is<op::Attention>()) {
      place_queries(old, node);
    } else if (node.is_recurrent()) {
      if (auto* loop = std::get_if<op::RowLoop>(&node.op)) loop->has_sequences = true;
      node.operands.insert(node.operands.end() - 1, sequences_);
    } else if (node.is<op::Matmul>() && lifts_[old.operands[1]] == Lift::Stack) {
      node.operands.push_back(own_blocks(old));
    }
  }

  void place_queries(const Node& old, Node& node) {
    auto& attention = std::get<op::Attention>(node.op);
    const bool has_cache = lifts_[old.operands[1]] == Lift::Stack;
    if (attention.sees_all_keys && !has_cache) return;
    if (attention.sees_all_keys || attention.prefix || attention.has_row_starts ||
        attention.has_positions || lifts_[old.operands[1]] != lifts_[old.operands[2]]) {
      refuse("this attention is not simply causal from the position");
    }
    const int64_t rows = old_[old.operands[1]].type.rows();
    const auto end =
        node.operands.begin() + static_cast<ptrdiff_t>(places_of(old.as<op::Attention>()).end);
    std::vector<NodeId> added{positions(attention.first_query)};
    if (attention.page_rows != 0) {
      const NodeId pages = *(end - 1);
      added.push_back(has_cache ? in_own_stack(pages, rows / attention.page_rows) : pages);
    } else if (has_cache) {
      // A sequence's whole cache is one page.
      attention.page_rows = rows;
      added.push_back(sequences_);
    }
    const size_t count_before = node.operands.size();
    const auto place =
        node.operands.erase(end - (old.as<op::Attention>().page_rows != 0 ? 1 : 0), end);
    node.operands.insert(place, added.begin(), added.end());
    if (node.body) {
      const size_t first = places_of(old.as<op::Attention>()).end;
      node.body = with_operands_moved(*node.body, first, node.operands.size() - count_before);
    }
    attention.has_positions = true;
    attention.first_query = {};
  }

  /// The one row was row 1. A token's value is now read at the batch's row, and so is its position,
  /// from a further operand.
  void lift_body(const Node& old, Node& node) const {
    const int place = static_cast<int>(old.operands.size()) - (old.is_recurrent() ? 1 : 0);
    if (std::ranges::any_of(old.body->nodes, reads_a_scalar))
      node.operands.insert(node.operands.begin() + place, positions_);

    Graph body{{}, {}, old.body->results, {}};
    const NodeId row = BodyBuilder(body).variable(variable::kRow);
    std::vector<NodeId> new_id;
    for (Node part : old.body->nodes) {
      if (reads_a_scalar(part)) {
        new_id.push_back(position_at(body, row, place, part.as<op::RunTime>().value));
        continue;
      }
      for (NodeId& operand : part.operands) operand = new_id[operand];
      if (slot_of(part) == variable::kRow) part.op = op::Number{1, 1};
      const auto* item = std::get_if<op::Item>(&part.op);
      const Lift lift = item != nullptr && item->operand != kNone
                            ? lifts_[old.operands[item->operand]]
                            : Lift::Shared;
      if (lift == Lift::Stack || (lift == Lift::Rows && has_axis(item->checked, 0))) {
        refuse("this formula reads beyond the token's own row");
      }
      if (lift == Lift::Rows) part.operands[0] = row;
      new_id.push_back(body.add(std::move(part)));
    }
    body.renumber_ends(new_id);
    node.body = std::make_shared<const Graph>(std::move(body));
  }

  /// It is clamped to the scalar's range, from which the body's indices are known to be in range.
  NodeId position_at(Graph& body, NodeId row, int operand, const Position& value) const {
    if (value.scalar != position_) refuse("this depends on a scalar other than the position");
    const Scalar& range = old_.scalars[position_];
    BodyBuilder add(body);
    const NodeId given = add.item({operand}, Kind::Int, {row, add.integer(1)});
    const NodeId clamped =
        add.map(Pointwise::Min, add.map(Pointwise::Max, given, range.min), range.max);
    return add.map(Pointwise::Add, clamped, value.offset);
  }

  static std::shared_ptr<const Graph> with_operands_moved(Graph body, size_t first, size_t by) {
    for (Node& part : body.nodes) {
      auto* item = std::get_if<op::Item>(&part.op);
      if (item != nullptr && item->operand >= static_cast<int>(first))
        item->operand += static_cast<int>(by);
    }
    return std::make_shared<const Graph>(std::move(body));
  }

  /// The blocks of a product's weight that belong to each row's sequence, as experts.
  NodeId own_blocks(const Node& product) {
    const int64_t heads = product.as<op::Matmul>().heads;
    const int64_t blocks = matmul_shape(old_, product).blocks;
    Tensor numbers(DType::I64, 1, heads);
    for (int64_t head = 0; head < heads; ++head) numbers.set_int(head, head % blocks + 1);
    const Node constant{op::Constant{std::move(numbers)}, {}, {Kind::Int, 1, heads}, span_};
    return in_own_stack(shared(constant), blocks);
  }

  /// Numbers from 1 to `count`, moved on by that many for each earlier sequence.
  NodeId in_own_stack(NodeId numbers, int64_t count) {
    const NodeId earlier = map(Pointwise::Subtract, sequences_, number(1));
    return map(Pointwise::Add, numbers, map(Pointwise::Multiply, earlier, number(count)));
  }

  /// From 1.
  NodeId positions(const Position& position) {
    if (position.scalar == kNone) return repeated(number(position.offset + 1));
    if (position.scalar != position_) refuse("this depends on a scalar other than the position");
    return position.offset == -1 ? positions_
                                 : map(Pointwise::Add, positions_, number(position.offset + 1));
  }

  NodeId gathered(NodeId table, const Position& position) {
    const TensorType type = out_.graph[table].type;
    return shared(
        {op::Gather{}, {table, positions(position)}, rows_of(type.kind, type.cols()), span_});
  }

  NodeId number(int64_t value) {
    return shared({op::Number{static_cast<double>(value), value}, {}, {Kind::Int}, span_});
  }

  NodeId map(Pointwise function, NodeId a, NodeId b) {
    const TensorType left = out_.graph[a].type;
    const int64_t cols = std::max(left.cols(), out_.graph[b].type.cols());
    return shared({op::Map{function}, {a, b}, rows_of(left.kind, cols), span_});
  }

  /// Every layer asks for the same few values.
  NodeId shared(Node node) {
    const auto [entry, is_new] = known_.try_emplace({describe(node), node.operands});
    if (is_new) entry->second = out_.graph.add(std::move(node));
    return entry->second;
  }

  const Graph& old_;
  NodeId tokens_;
  ScalarId position_;
  BatchShape shape_;
  Span span_;  ///< Of the node that is being lifted.
  Trace out_;
  NodeId positions_ = kNone;
  NodeId sequences_ = kNone;
  std::vector<NodeId> new_id_;
  std::vector<Lift> lifts_;
  std::map<std::pair<std::string, std::vector<NodeId>>, NodeId> known_;
};

}  // namespace

Trace batched(const Trace& one_row, NodeId tokens, ScalarId position, const BatchShape& shape) {
  return Batcher(one_row, tokens, position, shape).run();
}

NodeId add_input(Trace& trace, std::string_view name, const TensorType& type, const Span& span) {
  const DType dtype = type.kind == Kind::Int ? DType::I64 : DType::F32;
  const op::Input input{static_cast<int>(trace.bindings.inputs.size()), dtype};
  trace.bindings.inputs.push_back(zeros_of(type, trace.bindings.scalars));
  return trace.graph.add({input, {}, type, span, std::string(name)});
}

}  // namespace logos
