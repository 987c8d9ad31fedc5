// The graph IR: SSA over tensor ops. Nothing is mutated; a write makes a new version of its tensor.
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
                        // The coarse ops, which have tuned kernels because a model's time is spent
                        // in them.
                        op::Norm, op::Rope, op::Matmul, op::MixHeads, op::SortPairs, op::Attention,
                        op::LogSumExp, op::CausalConv, op::GatedDelta, op::RowLoop, op::StateAfter,
                        op::Quantize, op::Hadamard, op::Sample, op::RankSum,
                        // These appear only in a body.
                        op::Item, op::Fold, op::RunTime,
                        // This is removed when each rank takes its share of the graph.
                        op::Split,
                        // This appears only on a gradient tape.
                        op::OwnGradient>;

/// An op that gives a Real result converts its Int operands, except those that name rows.
struct Node {
  Op op;
  std::vector<NodeId> operands;
  TensorType type;
  Span span{};         ///< The sentence that it came from.
  std::string name{};  ///< The program's name for it, if it has one.

  /// A scalar function that the op's kernel evaluates, or null; see ir/body.h.
  std::shared_ptr<const Graph> body{};

  /// The first version of this tensor, found by going back through every SetRows and Copy.
  /// `Graph::add` sets it.
  NodeId original = kNone;

  /// In a plan's graph: the node of the source graph that this one computes, in whole or in part.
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

/// After the run, the State node `state` holds `version`, which is the result of the writes to it.
struct Update {
  NodeId state;
  NodeId version;
};

/// The nodes are in program order, so each comes after its operands.
struct Graph {
  std::vector<Scalar> scalars;
  std::vector<Node> nodes;
  std::vector<Result> results;
  std::vector<Update> updates;

  /// Appends the node, with its body if its op defines one. See also GraphBuilder.
  NodeId add(Node node);

  /// What a run must compute: the results, and then the updates' versions.
  std::vector<NodeId> ends() const;

  /// After the nodes of another graph have been copied, maps its results and updates to the new
  /// ids.
  void renumber_ends(const std::vector<NodeId>& new_id);
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  const Node& operator[](NodeId id) const { return nodes[id]; }
};

/// The StateAfter or LogSumExp of a node, or kNone.
NodeId second_result_of(const Graph& graph, NodeId id);

// These call the member of that name in the node's op, or give its default; see
// ir/ops/definition.h.
Read read_of(const Graph& graph, const Node& node, size_t operand);
std::vector<IndexUse> index_uses(const Graph& graph, const Node& node);
std::vector<RowUse> row_uses(const Graph& graph, const Node& node);
Interval bounds_of(const Graph& graph, const Node& node, const BoundsOf& of);

/// Follows `id` back through the ops that only move items, such as views and gathers.
NodeId source_of_items(const Graph& graph, NodeId id);

/// The version that `node` overwrites (a table, or a recurrent op's state), or kNone.
NodeId overwritten_by(const Node& node);

/// How many leading operands must have a last axis of fixed size.
size_t operands_of_fixed_width(const Node& node);

/// The version of the same tensor that `id` replaces, or kNone.
NodeId previous_version(const Graph& graph, NodeId id);

/// The storage type of a run-time value. All versions and copies of a table have the same one.
DType format_of(const Graph& graph, NodeId id);

/// The storage type of a load-time value. Rearranging a weight is exact, so the result keeps the
/// weight's type, unless that would split its quantized blocks.
DType constant_type(const Graph& graph, NodeId id);

/// For each node, the nodes that read it, in order and without repeats.
std::vector<std::vector<NodeId>> readers_of(const Graph& graph);

/// Whether the op itself, apart from its operands, depends on a run-time scalar.
bool reads_a_scalar(const Node& node);

/// For each node, whether it depends only on constants, and so is computed when the plan is loaded.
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

/// Throws std::logic_error if the graph breaks a rule stated in this file or in an op's header.
void verify(const Graph& graph);

/// Combines lambdas into one visitor for std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace logos
