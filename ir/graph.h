// The typed graph: pure SSA over coarse tensor ops. A write makes a new version of its tensor.
//
// Rows and columns in a node's attributes count from 0. Int tensors that name rows, experts or
// maxima hold the program's own numbers, which count from 1.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/diagnostic.h"
#include "ir/pointwise.h"
#include "ir/tensor.h"

namespace logos {

using NodeId = int;
using ScalarId = int;
inline constexpr int kNone = -1;

/// A bounded integer that is given anew for each run: a position, or a count of rows.
struct Scalar {
  std::string name;
  int64_t min = 1;
  int64_t max = 1;
  Span span{};
};

/// `offset`, plus a run-time scalar if one is named. No kernel has one baked in.
struct Position {
  int64_t offset = 0;
  ScalarId scalar = kNone;

  int64_t value(std::span<const int64_t> scalars) const {
    return offset + (scalar == kNone ? 0 : scalars[scalar]);
  }
  bool operator==(const Position&) const = default;
};

enum class Kind : uint8_t { Real, Int };

struct TensorType {
  Kind kind = Kind::Real;
  int64_t rows = 1;  ///< The most that there can be, if `row_count` names a scalar.
  int64_t cols = 1;
  ScalarId row_count = kNone;

  Position actual_rows() const { return {row_count == kNone ? rows : 0, row_count}; }
  bool is_one_row() const { return rows == 1; }
  bool operator==(const TensorType&) const = default;
};

/// How a tensor of the interface lies in the caller's memory. It changes no value.
struct Storage {
  int64_t row_stride = 0;  ///< In elements; 0 leaves it to the target.
  bool is_i32 = false;
  bool counts_from_zero = false;  ///< Each Int is stored less 1.

  bool operator==(const Storage&) const = default;
};

struct Graph;

namespace op {

/// Given for each run, as `Bindings::inputs[slot]`.
struct Input {
  int slot = 0;
  DType dtype = DType::F32;  ///< F32, F16, BF16, Q8_0 or I64. What is given is rounded to it.
  Storage storage{};
};

/// Kept between runs under the node's name, and zero at first. See `Graph::updates`.
struct State {
  DType format = DType::F32;  ///< Of a Real one: F32, F16, BF16 or Q8_0.
  Storage storage{};
};

/// A checkpoint's weight, or a table that the program spelled out. Whatever depends on constants
/// and numbers alone is computed once, in binary64, when a plan is loaded.
struct Constant {
  Tensor data;
  std::string weight_name{};  ///< Empty unless it came from a checkpoint.

  /// Further weights like `data`, which stand below it. They stay in their files until loading.
  std::vector<Tensor> below{};

  Tensor whole() const;
  void release_pages() const;
};

/// A 1 by 1 literal that kernels have baked in. It is only ever an operand of Map.
struct Number {
  double real = 0;
  int64_t integer = 0;  ///< The value, if the node's kind is Int.
};

/// (operands...). Each has the result's shape, or one row or one column that repeats.
/// Int operands of a Real result are converted. Int arithmetic wraps.
struct Map {
  Pointwise function;
  bool waits_for_run = false;  ///< It is left to a kernel, even if it could be computed at loading.
};

enum class NormKind : uint8_t { Rms, Layer, L2, Softmax };

/// (x [, weight [, bias]]). Normalises each run of `segment` columns, which divides the width.
/// The weight and the bias are 1 by `segment`.
struct Norm {
  NormKind kind;
  int64_t segment;
  double epsilon = 0;
};

enum class Reduction : uint8_t { Sum, Max };

/// (x) -> one column, Int only if x is.
struct RowReduce {
  Reduction reduction;
};

/// (x, cos, sin). Row r uses row `first_row` + r of the tables. With no `first_row` the tables have
/// x's rows, or one row that repeats.
struct Rope {
  int64_t head_width;
  std::optional<Position> first_row{};
};

/// (x, w [, experts [, pairs]]). x is m by heads * k, and the result m by heads * n. w is a stack
/// of blocks, each k by n, or n by k if `out_by_in`. Head h uses block h, or the only one. Given
/// `experts` (Int, m by heads) it uses the block that experts[row, h] names; then, if `out_by_in`,
/// x may also be m by k, which all heads share. `pairs`, their SortPairs, changes no value.
struct Matmul {
  int64_t heads = 1;
  bool out_by_in = false;
};

/// (q, k, v [, sinks] [, row starts] [, positions] [, pages], tensors that the body reads...), with
/// the optional operands as flagged. Row r stands at key n = `first_query` + r, and sees keys up to
/// n inclusive. A body may have the results "score", which replaces each scaled score, and "mask",
/// which hides a key where it is 0. The window and its like are shorthand for masks (ir/masks.h).
struct Attention {
  int64_t heads = 1;
  int64_t groups = 1;
  double scale = 1;
  Position first_query{};
  bool sees_all_keys = false;        ///< Later keys too.
  int64_t window = 0;                ///< If not 0, the first key seen is n - window + 1.
  int64_t chunk = 0;                 ///< If not 0, the first key seen starts n's chunk.
  std::optional<Position> prefix{};  ///< Every row sees as far as this key.
  bool has_sinks = false;            ///< 1 by heads; exp(sink) joins the denominator.
  bool has_row_starts = false;       ///< Int, one row or one column: each row's first key.
  bool has_positions = false;        ///< Int, one column: each row's n, in place of `first_query`.

  /// If not 0, k and v are cut into pages of this many rows, and a query's keys are the pages that
  /// its row of `pages` (Int) names, end to end. It sees no further than the last of them.
  int64_t page_rows = 0;

  bool normalizes = true;  ///< If not, there is no softmax: the scores are the weights.
};

/// (an Attention node) -> rows by heads: the logarithm of each softmax's denominator. It stands
/// directly after that node.
struct LogSumExp {};

/// (x, weight [, sequences], state). The weight and the state are taps by width. Given `sequences`
/// (Int, one column) the state is a stack of such states, and each row advances the one it names.
struct CausalConv {};

/// (q, k, v, gate, beta, decay, norm weight [, sequences], state). The state has a row for each of
/// v's columns, as wide as a key; `sequences` is as for CausalConv.
struct GatedDelta {
  int64_t heads;
  int64_t groups;
  double epsilon;
  bool sigmoid_gate = false;
  bool groups_neighbours = false;  ///< Head h reads group h div (heads / groups), not h mod groups.
};

/// (tensors that the body reads...). Each item is the body's one result, for its row and column.
struct Formula {};

/// (tensors that the body reads... [, sequences], state). The state has a row for each column of
/// the result. For each row in turn, every item of the state becomes the body's first result, and
/// then the body's second is that row's item. Both read only their own column's row of the state.
struct RowLoop {
  bool has_sequences = false;  ///< As for CausalConv.
};

/// (a recurrent op) -> the next version of that node's state. It stands directly
/// after that node.
struct StateAfter {};

/// (x) -> Real: x rounded to F16, BF16 or Q8_0, and stored so. A load-time x may also become Q4_0
/// or Q5_0. Nothing is ever narrower than binary32 except through this op, or as it was given.
struct Quantize {
  DType format;
};

/// (x, matrix). The orthonormal Walsh-Hadamard transform of each run of n columns, which is its own
/// inverse. `matrix` is the Constant that `hadamard_matrix(n)` gives.
struct Hadamard {};

/// (x) -> Int, 1 by 1: the flat index of the first maximum. A NaN counts as the maximum.
struct Argmax {};

/// (scores) -> Int, rows by `count`: each row's best columns, best first, ties to the lower. Only
/// the `kept_groups` best of `groups` runs of columns take part, ranked by the sum of their
/// `ranking` best.
struct TopK {
  int64_t count;
  int64_t groups = 1;
  int64_t kept_groups = 1;
  int64_t ranking = 2;  ///< 1 or 2.
};

/// (experts), a TopK of m rows -> Int, with a row of m + 1 for each expert: the flat indices, from
/// 1 and in order, of the items that name it; then zeros; and last their count. Only the planner
/// makes these.
struct SortPairs {};

/// (logits, seeds [, seen]) -> Int, one column: a column drawn from each row. `seeds` is an Int
/// column. Where `seen` is not 0, a positive logit is divided by `penalty` and another multiplied.
///
/// Columns weigh exp((logit - the greatest) / `temperature`), and the three filters drop the
/// least likely, in this order; equal logits stay or go together. Of the rest, the one with the
/// greatest weight / -ln(noise) wins. A NaN wins over all, and at a temperature of 0 the first
/// maximum does.
struct Sample {
  double temperature = 1;
  int64_t top_k = 0;  ///< If not 0, this many stay.
  double top_p = 1;   ///< The fewest stay that have this share of the remaining weight.
  double min_p = 0;   ///< The least weight that stays.
  double penalty = 1;

  bool searches_logits() const { return temperature != 0 && (top_k != 0 || top_p < 1); }

  /// Column c's noise, for c from 1, is Widynski's Squares of the counter seed * `kSeedFactor` + c.
  /// With y the counter times `kKey`, x starts as y and becomes x * x + y + k * `kKey`, for k = 0,
  /// 1, 0 and 1; between rounds it becomes x * 2^32 + (x >> 32). Its top `kNoiseBits`, signed, are
  /// then spread over (0, 1).
  static constexpr int64_t kSeedFactor = 0x2545F4914F6CDD1D;
  static constexpr int64_t kKey = 0x3C79AD4F2BA7E653;
  static constexpr int kRounds = 4;
  static constexpr int kNoiseBits = 23;
};

/// (x, columns) -> the shape of `columns`: x[row, columns[row, j]].
struct Pick {};

/// (x, weights). x is m by heads * n and weights m by heads; the result is the weighted sum, m by
/// n.
struct MixHeads {};

/// (x). `keep` columns after the first `skip` of every `unit`.
struct Slice {
  int64_t keep;
  int64_t skip;
  int64_t unit;

  bool keeps_whole_blocks_of(DType dtype) const;
};

/// (table). As many rows as the result has, from `first_row`.
struct Rows {
  Position first_row;
};

/// (table, ids). With ids m by h, the result is m by h * width: the rows named, side by side.
struct Gather {};

/// (x), of a fixed row count.
struct Transpose {};

/// (x). The same elements in the same order. Both shapes have a fixed row count.
struct Reshape {};

/// (a, b). For each head, a's part and then b's.
struct Join {
  int64_t heads = 1;
};

/// (table, x [, ids]) -> the next version of the table. x has its width; an Int x is converted for
/// a Real table. If the table's format is narrower than F32, x is a Quantize to that format. Given
/// `ids` (Int, one column), x's rows go in turn to the rows that they name.
struct SetRows {
  Position first_row;
};

/// (x) -> Real: the sum, in the order of the ranks, of the x that each of `ranks` processes has.
struct RankSum {
  int64_t ranks = 1;
};

/// (x). Only the planner makes these, to keep a version that a write would destroy.
struct Copy {};

// These three stand only in a body.

/// (row, column), from 1: an item of one of the operands of the node that has the body.
struct Item {
  int operand = 0;          ///< kNone for a RowLoop's state.
  bool checks_row = false;  ///< An index that is not checked is known to be in range.
  bool checks_column = false;
  double outside = 0;  ///< The item, where a checked index is out of range.
};

/// (first, last, term): the sum or the maximum of the term, as Input `slot` goes from the
/// first Int to the last. It is Int only if the term is. With no terms it is 0, or minus infinity.
struct Fold {
  Reduction reduction;
  int slot = 0;
};

/// An Int that the outer graph is given for each run.
struct RunTime {
  Position value;
};

}  // namespace op

using Op =
    std::variant<op::Input, op::State, op::Constant, op::Number, op::Map, op::Norm, op::RowReduce,
                 op::Rope, op::Matmul, op::Attention, op::CausalConv, op::GatedDelta,
                 op::StateAfter, op::Quantize, op::Hadamard, op::Argmax, op::TopK, op::SortPairs,
                 op::Sample, op::Pick, op::MixHeads, op::Slice, op::Rows, op::Gather, op::Transpose,
                 op::Reshape, op::Join, op::SetRows, op::Copy, op::LogSumExp, op::Formula,
                 op::RowLoop, op::RankSum, op::Item, op::Fold, op::RunTime>;

/// An op that gives a Real result converts its Int operands, except those that name rows.
struct Node {
  Op op;
  std::vector<NodeId> operands;
  TensorType type;
  Span span{};         ///< The sentence that it came from.
  std::string name{};  ///< The program's name for it, if it has one.

  /// A function of single numbers that fills a hole in the op's skeleton; see ir/body.h.
  std::shared_ptr<const Graph> body{};

  /// `Graph::add` sets this: the node itself or, back through every SetRows and Copy, its table.
  NodeId original = kNone;

  template <class... Ops>
  bool is() const {
    return (std::holds_alternative<Ops>(op) || ...);
  }
  template <class T>
  const T& as() const {
    return std::get<T>(op);
  }
  bool is_leaf() const { return is<op::Input, op::State, op::Constant, op::Number>(); }
  bool is_recurrent() const { return is<op::CausalConv, op::GatedDelta, op::RowLoop>(); }

  /// It is the second result of the node before it, whose kernel stores it.
  bool is_second_result() const { return is<op::StateAfter, op::LogSumExp>(); }
};

struct Result {
  std::string name;
  NodeId node;
  Storage storage{};
};

/// What a State node holds after the run: `version` is that node after some number of writes.
struct Update {
  NodeId state;
  NodeId version;
};

/// Nodes stand in program order, each after its operands.
struct Graph {
  std::vector<Scalar> scalars;
  std::vector<Node> nodes;
  std::vector<Result> results;
  std::vector<Update> updates;

  NodeId add(Node node);

  /// What a run must compute: the results, and then the updates' versions.
  std::vector<NodeId> ends() const;

  /// Ends a copy of another graph, whose results and updates it still has by their old ids.
  void renumber_ends(const std::vector<NodeId>& new_id);
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
};

/// The optional operands of an Attention node, or kNone.
struct AttentionOperands {
  NodeId sinks = kNone;
  NodeId row_starts = kNone;
  NodeId positions = kNone;
  NodeId pages = kNone;
};
AttentionOperands optional_operands(const Node& attention);

/// Where each stands among the operands, or would stand, and where those after them all begin.
struct AttentionPlaces {
  size_t sinks;
  size_t row_starts;
  size_t positions;
  size_t pages;
  size_t end;
};
AttentionPlaces places_of(const op::Attention& attention);

/// How many keys a query of an Attention node has, seen or not.
Position key_count(const Graph& graph, const Node& attention);

/// The StateAfter or LogSumExp of a node, or kNone.
NodeId second_result_of(const Graph& graph, NodeId id);

/// These give an optional operand, or kNone. The node may be of any op.
NodeId experts_of(const Node& node);
NodeId sorted_pairs_of(const Node& node);
NodeId sequences_of(const Node& node);
NodeId scattered_rows_of(const Node& node);

/// Whether row r of the node comes from row r of this operand, and from no other of its rows.
bool follows_rows(const Node& node, size_t operand);

/// A Matmul's weight is `blocks` blocks, each taking k columns to n.
struct MatmulShape {
  int64_t k;
  int64_t n;
  int64_t blocks;
};
MatmulShape matmul_shape(const Graph& graph, const Node& matmul);

/// The version that `node` overwrites (a table, or a recurrent op's state), or kNone.
NodeId overwritten_by(const Node& node);

/// The version that `id` is the successor of, or kNone.
NodeId previous_version(const Graph& graph, NodeId id);

/// How a value that is not known at loading is stored. All versions and copies of a table share it.
DType format_of(const Graph& graph, NodeId id);

/// How a value that is known at loading is stored. Rearranging a weight is exact, so the result
/// keeps the weight's stored type, unless blocks would be cut.
DType constant_type(const Graph& graph, NodeId id);

/// n by n, for n a power of two.
Tensor hadamard_matrix(int64_t n);

/// For each node, the nodes that read it, in order and without repeats.
std::vector<std::vector<NodeId>> readers_of(const Graph& graph);

/// Whether the op itself, apart from its operands, depends on a run-time scalar.
bool reads_a_scalar(const Node& node);

/// For each node, whether it depends on constants and numbers alone, and so is known at loading.
std::vector<bool> load_time_nodes(const Graph& graph);

/// For each node, whether it is one of the roots or one of them needs it.
std::vector<bool> needed_for(const Graph& graph, const std::vector<NodeId>& roots);

/// The graph without the nodes that no result or update needs. Inputs keep their slots, and a
/// recurrent op keeps its StateAfter.
Graph pruned(const Graph& graph);

/// The op's name alone: "matmul", "silu", "rmsnorm".
std::string op_name(const Node& node);

/// The op with all its attributes, and without its operands.
std::string describe(const Node& node);

std::string to_string(const TensorType& type, const Graph& graph);
std::string to_string(const Graph& graph);

/// Throws std::logic_error if the graph breaks a rule stated in this file.
void verify(const Graph& graph);

/// Lets lambdas, one for each op, serve as one visitor.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace logos
