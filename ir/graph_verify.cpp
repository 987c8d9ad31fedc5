#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>
#include <stdexcept>

#include "ir/body.h"
#include "ir/formats.h"
#include "ir/graph.h"

namespace logos {
namespace {

bool same_rows(const TensorType& a, const TensorType& b) {
  return a.rows == b.rows && a.row_count == b.row_count;
}

bool is_fixed(const TensorType& type) { return type.row_count == kNone; }

bool has_shape(const TensorType& type, int64_t rows, int64_t cols) {
  return is_fixed(type) && type.rows == rows && type.cols == cols;
}

bool divides(int64_t part, int64_t whole) { return part > 0 && whole % part == 0; }

bool stores(DType dtype, Kind kind) { return (dtype == DType::I64) == (kind == Kind::Int); }

/// Checks one node against its op's contract.
class NodeCheck {
 public:
  NodeCheck(const Graph& graph, NodeId id)
      : graph_(graph), id_(id), node_(graph[id]), type_(node_.type) {}

  void run() const {
    require(type_.rows >= 1 && type_.cols >= 1, "it has no elements");
    if (!is_fixed(type_)) {
      check_position(type_.actual_rows());
      const Scalar& count = graph_.scalars[type_.row_count];
      require(count.min >= 1 && count.max <= type_.rows, "its row count can leave its bounds");
    }
    for (const NodeId id : node_.operands) {
      require(id >= 0 && id < id_, "an operand does not stand before it");
      require(node_.is<op::Map, op::Item, op::Fold>() || !graph_[id].is<op::Number>(),
              "only a map may read a number");
    }
    std::visit([this](const auto& attributes) { check(attributes); }, node_.op);
    check_format();
    if (node_.body) check_body(*node_.body);
  }

 private:
  void require(bool holds, std::string_view fault) const {
    if (holds) return;
    throw std::logic_error(fmt::format("bad graph: %{} ({}{}{}): {}", id_, op_name(node_),
                                       node_.span.source ? " at " : "", location_of(node_.span),
                                       fault));
  }

  const TensorType& operand(size_t index) const { return graph_[node_.operands[index]].type; }

  void takes(size_t least, size_t most) const {
    const size_t count = node_.operands.size();
    require(count >= least && count <= most, "it has the wrong number of operands");
  }
  void takes(size_t count) const { takes(count, count); }

  void gives(Kind kind, const TensorType& rows_like, int64_t cols) const {
    require(type_.kind == kind, "its result is of the wrong kind");
    require(same_rows(type_, rows_like) && type_.cols == cols, "its result has the wrong shape");
  }

  /// For an op that gives Int only from Int operands.
  Kind kind_from_first(size_t count, size_t skipped = 0) const {
    for (size_t index = skipped; index < count; ++index) {
      if (operand(index).kind == Kind::Real) return Kind::Real;
    }
    return type_.kind;
  }

  void check_position(const Position& position) const {
    require(position.scalar >= kNone && position.scalar < std::ssize(graph_.scalars),
            "it names a scalar that the graph lacks");
  }

  void check_int_column(NodeId id, const TensorType& rows_like) const {
    if (id == kNone) return;
    const TensorType& type = graph_[id].type;
    require(type.kind == Kind::Int && same_rows(type, rows_like) && type.cols == 1,
            "it needs one Int for each row");
  }

  /// One state of this shape, or one for each sequence.
  void check_state(int64_t rows, int64_t cols) const {
    const TensorType& state = graph_[node_.operands.back()].type;
    const int64_t count = sequences_of(node_) == kNone ? 1 : state.rows / rows;
    require(has_shape(state, count * rows, cols) && state.kind == Kind::Real,
            "its state has the wrong type");
    check_int_column(sequences_of(node_), type_);
  }

  void check_body(const Graph& body) const {
    using namespace variable;
    require(node_.is<op::Attention, op::Formula, op::RowLoop>(), "this op takes no body");
    verify(body);
    for (const Node& node : body.nodes) {
      require(node.is<op::Input, op::Number, op::Map, op::Item, op::Fold, op::RunTime>() &&
                  has_shape(node.type, 1, 1),
              "its body is not a function of single numbers");
      if (node.is<op::RunTime>()) check_position(node.as<op::RunTime>().value);
      if (!node.is<op::Item>()) continue;
      const int place = node.as<op::Item>().operand;
      require(place == kNone ? node_.is<op::RowLoop>() : place < std::ssize(node_.operands),
              "its body reads a tensor that it is not given");
    }
    const std::vector<Variables> read = variables_read(body);
    for (const Result& result : body.results) {
      Variables given = only(kRow) | only(kColumn);
      if (node_.is<op::RowLoop>() && &result == body.results.data()) given |= only(kItem);
      if (node_.is<op::Attention>()) {
        given = only(kRow) | only(kHead) | only(kQuery) | only(kKey) |
                (result.name == "score" ? only(kScore) : 0);
      }
      require((read[result.node] & ~given) == 0, "its body reads a variable that it is not given");
    }
  }

  void check(const op::Item&) const {
    takes(2);
    require(operand(0).kind == Kind::Int && operand(1).kind == Kind::Int, "an index is not Int");
  }

  void check(const op::Fold& fold) const {
    takes(3);
    require(operand(0).kind == Kind::Int && operand(1).kind == Kind::Int &&
                type_.kind == kind_from_first(3) && fold.slot >= variable::kFirstCounter &&
                fold.slot < variable::kCount,
            "it does not count through Ints");
  }

  void check(const op::RunTime&) const { takes(0); }

  void check(const op::Formula&) const {
    require(!node_.operands.empty() && node_.body && node_.body->results.size() == 1,
            "it needs an operand, and a body of one result");
    require(type_.kind == Kind::Real ||
                (*node_.body)[node_.body->results[0].node].type.kind == Kind::Int,
            "its result is of the wrong kind");
  }

  void check(const op::RowLoop&) const {
    require(!node_.operands.empty() && node_.body && node_.body->results.size() == 2 &&
                type_.kind == Kind::Real,
            "it needs a state, and a body of two results");
    check_state(type_.cols, graph_[node_.operands.back()].type.cols);
  }

  void check(const op::LogSumExp&) const {
    takes(1);
    require(node_.operands[0] == id_ - 1 && graph_[id_ - 1].is<op::Attention>(),
            "it does not stand directly after its attention");
    gives(Kind::Real, operand(0), graph_[id_ - 1].as<op::Attention>().heads);
  }

  void check(const op::Input& input) const {
    takes(0);
    require(input.slot >= 0, "its slot is negative");
    require(stores(input.dtype, type_.kind), "its stored type is of the wrong kind");
  }

  void check(const op::State&) const {
    takes(0);
    require(!node_.name.empty() && is_fixed(type_), "a state needs a name and a fixed shape");
  }

  void check(const op::Constant& constant) const {
    takes(0);
    const Tensor& data = constant.data;
    require(!data.empty() &&
                has_shape(type_, data.rows() * (std::ssize(constant.below) + 1), data.cols()) &&
                stores(data.dtype(), type_.kind),
            "its data does not have its type");
  }

  void check(const op::Number&) const {
    takes(0);
    require(has_shape(type_, 1, 1), "a number is 1 by 1");
  }

  void check(const op::Map& map) const {
    const PointwiseInfo& function = info(map.function);
    takes(function.arity);
    gives(function.keeps_int ? kind_from_first(function.arity, conditions_of(map.function))
                             : Kind::Real,
          type_, type_.cols);
    for (int index = 0; index < function.arity; ++index) {
      const TensorType& x = operand(index);
      require((same_rows(x, type_) || x.is_one_row()) && (x.cols == type_.cols || x.cols == 1),
              "an operand does not repeat to its shape");
    }
    const Node& amount = graph_[node_.operands.back()];
    if (map.function == Pointwise::FloorDivide || map.function == Pointwise::Modulo) {
      require(
          type_.kind == Kind::Int && amount.is<op::Number>() && amount.as<op::Number>().integer > 0,
          "this division is of Ints, by a positive number");
    }
    if (map.function != Pointwise::ShiftRight) return;
    require(type_.kind == Kind::Int && amount.is<op::Number>() &&
                amount.as<op::Number>().integer >= 0 && amount.as<op::Number>().integer <= 63,
            "a shift is of Ints, by a number from 0 to 63");
  }

  void check(const op::Norm& norm) const {
    takes(1, 3);
    gives(Kind::Real, operand(0), operand(0).cols);
    require(divides(norm.segment, type_.cols), "its segment does not divide its width");
    for (size_t index = 1; index < node_.operands.size(); ++index) {
      require(has_shape(operand(index), 1, norm.segment), "a weight or bias is not 1 by segment");
    }
  }

  void check(const op::RowReduce&) const {
    takes(1);
    gives(kind_from_first(1), operand(0), 1);
  }

  void check(const op::Rope& rope) const {
    takes(3);
    gives(Kind::Real, operand(0), operand(0).cols);
    const TensorType& table = operand(1);
    require(same_rows(table, operand(2)) && table.cols == operand(2).cols, "its tables differ");
    require(divides(rope.head_width, type_.cols) && 2 * table.cols <= rope.head_width,
            "its heads do not fit its width and tables");
    if (rope.first_row) return check_position(*rope.first_row);
    require(same_rows(table, type_) || table.is_one_row(), "its tables have the wrong rows");
  }

  void check(const op::Matmul& matmul) const {
    takes(2, 4);
    const TensorType& x = operand(0);
    const TensorType& w = operand(1);
    gives(kind_from_first(2), x, type_.cols);
    require(divides(matmul.heads, type_.cols), "its heads do not divide its width");
    const int64_t n = type_.cols / matmul.heads;
    const bool has_experts = experts_of(node_) != kNone;
    const auto fits = [&](int64_t k) {
      const int64_t block_rows = matmul.out_by_in ? n : k;
      return is_fixed(w) && w.cols == (matmul.out_by_in ? k : n) &&
             (has_experts ? divides(block_rows, w.rows)
                          : w.rows == matmul.heads * block_rows || w.rows == block_rows);
    };
    require((divides(matmul.heads, x.cols) && fits(x.cols / matmul.heads)) ||
                (has_experts && matmul.out_by_in && fits(x.cols)),
            "its weight has the wrong shape");
    if (!has_experts) return;
    const TensorType& experts = operand(2);
    require(experts.kind == Kind::Int && same_rows(experts, x) && experts.cols == matmul.heads,
            "it needs an Int expert for each row and head");
    const NodeId pairs = sorted_pairs_of(node_);
    require(pairs == kNone || (graph_[pairs].is<op::SortPairs>() &&
                               graph_[pairs].operands[0] == experts_of(node_) &&
                               graph_[pairs].type.rows == matmul_shape(graph_, node_).blocks),
            "its pairs are not those of its experts");
  }

  void check(const op::Attention& attention) const {
    const size_t own = places_of(attention).end;
    takes(own, node_.body ? SIZE_MAX : own);
    const TensorType& q = operand(0);
    const TensorType& k = operand(1);
    const TensorType& v = operand(2);
    require(divides(attention.heads, q.cols) && divides(attention.groups, attention.heads),
            "its heads and groups do not divide its queries");
    require(k.cols == q.cols / attention.heads * attention.groups && same_rows(k, v) &&
                divides(attention.groups, v.cols),
            "its keys or values have the wrong shape");
    gives(Kind::Real, q, v.cols / attention.groups * attention.heads);
    require(attention.window >= 0 && attention.chunk >= 0, "its window or chunk is negative");
    check_position(attention.first_query);
    if (attention.prefix) check_position(*attention.prefix);

    const AttentionOperands optional = optional_operands(node_);
    require(optional.sinks == kNone || (attention.normalizes &&
                                        has_shape(graph_[optional.sinks].type, 1, attention.heads)),
            "its sinks are not 1 by heads, for a softmax");
    check_int_column(optional.positions, q);
    require(!attention.sees_all_keys || (!attention.has_positions && attention.page_rows == 0),
            "it has no positions");
    require(optional.pages == kNone || (is_fixed(k) && divides(attention.page_rows, k.rows) &&
                                        graph_[optional.pages].type.kind == Kind::Int &&
                                        same_rows(graph_[optional.pages].type, q)),
            "it needs whole pages, and Int numbers of them for each row");
    if (optional.row_starts == kNone) return;
    const TensorType& starts = graph_[optional.row_starts].type;
    require(starts.kind == Kind::Int &&
                (has_shape(starts, 1, q.rows) || (same_rows(starts, q) && starts.cols == 1)),
            "it needs an Int start for each row");
  }

  void check(const op::CausalConv&) const {
    takes(3, 4);
    gives(Kind::Real, operand(0), operand(0).cols);
    const int64_t taps = operand(1).rows;
    require(has_shape(operand(1), taps, type_.cols), "its weight is not taps by width");
    check_state(taps, type_.cols);
  }

  void check(const op::GatedDelta& delta) const {
    takes(8, 9);
    const int64_t key_cols = operand(0).cols;
    const int64_t value_cols = operand(2).cols;
    require(divides(delta.groups, key_cols) && divides(delta.heads, value_cols),
            "its groups and heads do not divide its keys and values");
    require(!delta.groups_neighbours || divides(delta.groups, delta.heads),
            "its groups do not divide its heads");
    gives(Kind::Real, operand(0), value_cols);
    size_t index = 1;
    for (const int64_t cols : {key_cols, value_cols, value_cols, delta.heads, delta.heads}) {
      const TensorType& x = operand(index++);
      require(same_rows(x, type_) && x.cols == cols, "an operand has the wrong shape");
    }
    require(has_shape(operand(6), 1, value_cols / delta.heads),
            "its norm weight is not one head wide");
    check_state(value_cols, key_cols / delta.groups);
  }

  void check(const op::StateAfter&) const {
    takes(1);
    require(node_.operands[0] == id_ - 1 && graph_[id_ - 1].is_recurrent(),
            "it does not stand directly after its recurrent op");
    require(type_ == graph_[previous_version(graph_, id_)].type, "it lacks its state's type");
  }

  void check(const op::Quantize& quantize) const {
    takes(1);
    gives(Kind::Real, operand(0), operand(0).cols);
    require(quantize.format == DType::F16 || quantize.format == DType::BF16 ||
                can_encode(quantize.format),
            "its format cannot be written");
  }

  void check(const op::Hadamard&) const {
    takes(2);
    gives(Kind::Real, operand(0), operand(0).cols);
    const int64_t n = operand(1).cols;
    require(has_shape(operand(1), n, n) && std::has_single_bit(static_cast<uint64_t>(n)) &&
                divides(n, type_.cols),
            "its matrix does not fit its width");
  }

  /// Blocks divide a row, and only a write of rows that are already rounded changes a narrow table.
  void check_format() const {
    const bool is_derived = node_.is<op::SetRows, op::Copy>();
    require(node_.original == (is_derived ? graph_[node_.operands[0]].original : id_),
            "it has been moved or rewired since it was added");
    const BlockFormat* blocks =
        node_.is<op::SetRows>() ? nullptr : block_format(format_of(graph_, id_));
    require(blocks == nullptr || divides(blocks->size, type_.cols),
            "its blocks do not divide its width");
    const NodeId table = overwritten_by(node_);
    if (table == kNone) return;
    const DType format = format_of(graph_, table);
    require(format == DType::F32 || format == DType::I64 ||
                (node_.is<op::SetRows>() && format_of(graph_, node_.operands[1]) == format),
            "it would round what it writes");
  }

  void check(const op::Argmax&) const {
    takes(1);
    gives(Kind::Int, TensorType{}, 1);
  }

  void check(const op::TopK& top) const {
    takes(1);
    gives(Kind::Int, operand(0), top.count);
    require(divides(top.groups, operand(0).cols) && top.kept_groups <= top.groups &&
                top.count <= operand(0).cols / top.groups * top.kept_groups,
            "its kept groups do not hold enough columns");
  }

  void check(const op::SortPairs&) const {
    takes(1);
    require(graph_[node_.operands[0]].is<op::TopK>(), "a row could name an expert twice");
    gives(Kind::Int, {.rows = type_.rows}, operand(0).rows + 1);
  }

  void check(const op::Sample& sample) const {
    takes(2, 3);
    gives(Kind::Int, operand(0), 1);
    check_int_column(node_.operands[1], type_);
    require(node_.operands.size() == 2 ||
                (same_rows(operand(2), type_) && operand(2).cols == operand(0).cols),
            "it needs to know of each logit whether it was seen");
    require(sample.temperature >= 0 && sample.top_k >= 0 && sample.top_p > 0 && sample.top_p <= 1 &&
                sample.min_p >= 0 && sample.min_p <= 1 && sample.penalty > 0,
            "a setting is out of range");
  }

  void check(const op::Pick&) const {
    takes(2);
    gives(kind_from_first(1), operand(0), operand(1).cols);
    require(operand(1).kind == Kind::Int && same_rows(operand(1), type_),
            "it needs Int columns for each row");
  }

  void check(const op::MixHeads&) const {
    takes(2);
    require(same_rows(operand(0), operand(1)) && divides(operand(1).cols, operand(0).cols),
            "it needs a weight for each row and head");
    gives(Kind::Real, operand(0), operand(0).cols / operand(1).cols);
  }

  void check(const op::Slice& slice) const {
    takes(1);
    require(divides(slice.unit, operand(0).cols) && slice.skip >= 0 &&
                slice.skip + slice.keep <= slice.unit,
            "its columns do not fit its unit");
    gives(operand(0).kind, operand(0), operand(0).cols / slice.unit * slice.keep);
  }

  void check(const op::Rows& rows) const {
    takes(1);
    check_position(rows.first_row);
    gives(operand(0).kind, type_, operand(0).cols);
  }

  void check(const op::Gather&) const {
    takes(2);
    require(operand(1).kind == Kind::Int, "its row numbers are not Int");
    gives(operand(0).kind, operand(1), operand(1).cols * operand(0).cols);
  }

  void check(const op::Transpose&) const {
    takes(1);
    require(is_fixed(operand(0)), "its operand has a run-time row count");
    gives(operand(0).kind, {.rows = operand(0).cols}, operand(0).rows);
  }

  void check(const op::Reshape&) const {
    takes(1);
    const TensorType& x = operand(0);
    require(is_fixed(x) && is_fixed(type_), "it has a run-time row count");
    require(x.kind == type_.kind && x.rows * x.cols == type_.rows * type_.cols,
            "it does not keep its elements");
  }

  void check(const op::Join& join) const {
    takes(2);
    require(same_rows(operand(0), operand(1)) && divides(join.heads, operand(0).cols) &&
                divides(join.heads, operand(1).cols),
            "its operands do not have the same rows and heads");
    gives(kind_from_first(2), operand(0), operand(0).cols + operand(1).cols);
  }

  void check(const op::SetRows& set) const {
    takes(2, 3);
    check_position(set.first_row);
    check_int_column(scattered_rows_of(node_), operand(1));
    require(type_ == operand(0), "it lacks its table's type");
    gives(kind_from_first(2), type_, operand(1).cols);
  }

  void check(const op::RankSum& sum) const {
    takes(1);
    gives(Kind::Real, operand(0), operand(0).cols);
    require(sum.ranks >= 1, "it has no ranks");
  }

  void check(const op::Copy&) const {
    takes(1);
    require(type_ == operand(0), "it lacks its operand's type");
  }

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  const TensorType& type_;
};

void require(bool holds, std::string_view fault) {
  if (!holds) throw std::logic_error(fmt::format("bad graph: {}", fault));
}

}  // namespace

void verify(const Graph& graph) {
  for (const Scalar& scalar : graph.scalars) {
    require(scalar.min <= scalar.max, "a scalar has no value within its bounds");
  }
  std::set<std::string_view> state_names;
  for (NodeId id = 0; id < graph.size(); ++id) {
    NodeCheck(graph, id).run();
    require(!graph[id].is<op::State>() || state_names.insert(graph[id].name).second,
            "two states have the same name");
  }

  const auto exists = [&](NodeId id) { return id >= 0 && id < graph.size(); };
  for (const Result& result : graph.results) require(exists(result.node), "a result is no node");
  std::set<NodeId> updated;
  for (const Update& update : graph.updates) {
    require(exists(update.state) && graph[update.state].is<op::State>() && exists(update.version),
            "an update is not of a state");
    require(updated.insert(update.state).second, "a state is updated twice");
    NodeId version = update.version;
    while (version != kNone && version != update.state) version = previous_version(graph, version);
    require(version == update.state, "an update is not a version of its state");
  }
}

}  // namespace logos
