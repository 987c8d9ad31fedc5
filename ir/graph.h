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

#include "ir/ops/attention.h"
#include "ir/ops/causal_conv.h"
#include "ir/ops/contract.h"
#include "ir/ops/formula.h"
#include "ir/ops/gated_delta.h"
#include "ir/ops/gather.h"
#include "ir/ops/hadamard.h"
#include "ir/ops/join.h"
#include "ir/ops/leaves.h"
#include "ir/ops/map.h"
#include "ir/ops/matmul.h"
#include "ir/ops/mix_heads.h"
#include "ir/ops/norm.h"
#include "ir/ops/own_gradient.h"
#include "ir/ops/quantize.h"
#include "ir/ops/rank_sum.h"
#include "ir/ops/reduce.h"
#include "ir/ops/rope.h"
#include "ir/ops/row_loop.h"
#include "ir/ops/sample.h"
#include "ir/ops/scan.h"
#include "ir/ops/scatter.h"
#include "ir/ops/sort.h"
#include "ir/ops/split.h"
#include "ir/ops/view.h"

namespace logos {

using Op = std::variant<op::Input, op::State, op::Constant, op::Number,
                        // The general ops.
                        op::Map, op::View, op::Reduce, op::Contract, op::Scan, op::Formula,
                        op::Gather, op::Pick, op::SetRows, op::Copy, op::Join, op::Argmax, op::TopK,
                        // The coarse ones, which have kernels of their own because that is where
                        // the speed is.
                        op::Norm, op::Rope, op::Matmul, op::MixHeads, op::SortPairs, op::Attention,
                        op::LogSumExp, op::CausalConv, op::GatedDelta, op::RowLoop, op::StateAfter,
                        op::Quantize, op::Hadamard, op::Sample, op::RankSum,
                        // Those that stand only in a body.
                        op::Item, op::Fold, op::RunTime,
                        // One that stands only until each rank has taken its share.
                        op::Split,
                        // And one that stands only on a tape.
                        op::OwnGradient>;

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

  /// In a plan's graph: the node of the program's own that this one is, or computes a part of.
  NodeId stands_for = kNone;

  template <class... Ops>
  bool is() const {
    return (std::holds_alternative<Ops>(op) || ...);
  }
  template <class T>
  const T& as() const {
    return std::get<T>(op);
  }
  const Traits& traits() const;
  bool is_leaf() const { return traits().is_leaf; }
  bool is_recurrent() const { return traits().is_recurrent; }
  bool is_second_result() const { return traits().is_second_result; }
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

  /// Appends the node, with its body if its op defines one. See also GraphBuilder.
  NodeId add(Node node);

  /// What a run must compute: the results, and then the updates' versions.
  std::vector<NodeId> ends() const;

  /// Ends a copy of another graph, whose results and updates it still has by their old ids.
  void renumber_ends(const std::vector<NodeId>& new_id);
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
};

/// The StateAfter or LogSumExp of a node, or kNone.
NodeId second_result_of(const Graph& graph, NodeId id);

// These ask a node's op; see ir/ops/definition.h.
Read read_of(const Graph& graph, const Node& node, size_t operand);
std::vector<IndexUse> index_uses(const Graph& graph, const Node& node);
std::vector<RowUse> row_uses(const Graph& graph, const Node& node);
Interval bounds_of(const Graph& graph, const Node& node, const BoundsOf& of);

/// The value that `id` is some of the items of, back through every op that only moves them.
NodeId source_of_items(const Graph& graph, NodeId id);

/// The version that `node` overwrites (a table, or a recurrent op's state), or kNone.
NodeId overwritten_by(const Node& node);

/// How many of the first operands must have a last axis of a fixed size.
size_t operands_of_fixed_width(const Node& node);

/// The version that `id` is the successor of, or kNone.
NodeId previous_version(const Graph& graph, NodeId id);

/// How a value that is not known at loading is stored. All versions and copies of a table share it.
DType format_of(const Graph& graph, NodeId id);

/// How a value that is known at loading is stored. Rearranging a weight is exact, so the result
/// keeps the weight's stored type, unless blocks would be cut.
DType constant_type(const Graph& graph, NodeId id);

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
