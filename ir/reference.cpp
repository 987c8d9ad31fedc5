#include "ir/reference.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

#include "ir/indices.h"
#include "ir/interruption.h"
#include "ir/reference_body.h"
#include "ir/reference_ops.h"
#include "ir/reference_run.h"

namespace logos {
namespace {

using reference::Operands;
using States = ReferenceRun::States;

DType widest(Kind kind) { return kind == Kind::Int ? DType::I64 : DType::F64; }

void copy_element(const Tensor& from, int64_t from_index, Tensor& to, int64_t to_index) {
  if (to.dtype() == DType::I64) return to.set_int(to_index, from.int_at(from_index));
  to.set_real(to_index, from.real_at(from_index));
}

/// An element of an operand.
struct Place {
  const Tensor& tensor;
  int64_t row;
  int64_t col;
};

/// Fills `out` for an op that only moves elements.
void rearrange(Tensor& out, const std::function<Place(int64_t row, int64_t col)>& source_of) {
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t col = 0; col < out.cols(); ++col) {
      const Place from = source_of(row, col);
      copy_element(from.tensor, from.row * from.tensor.cols() + from.col, out,
                   row * out.cols() + col);
    }
  }
}

/// One pass over a graph. Leaves stay in their stored types, and a value is dropped at its last
/// reader, which may then write it in place.
class Evaluation final : public ReferenceRun {
 public:
  Evaluation(const Graph& graph, std::span<const int64_t> scalars, Operands inputs,
             const States& states, const std::vector<NodeId>& wanted, Intercept intercept = {})
      : graph_(graph),
        scalars_(scalars),
        inputs_(inputs),
        states_(states),
        intercept_(std::move(intercept)) {
    for (std::vector<NodeId> reads = wanted; !reads.empty();) {
      const NodeId id = reads.back();
      reads.pop_back();
      if (needed_[id].reads_left++ > 0) continue;
      reads.insert(reads.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
  }

  /// In the graph's order, in which a table's readers come before the write that replaces it.
  void compute_all() {
    for (const auto& [id, each] : needed_) settle(id);
  }

  Tensor take(NodeId wanted) override {
    std::set<NodeId> missing;
    for (std::vector<NodeId> reads{wanted}; !reads.empty();) {
      const NodeId id = reads.back();
      reads.pop_back();
      if (needed_.at(id).is_settled || !missing.insert(id).second) continue;
      reads.insert(reads.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    for (const NodeId id : missing) settle(id);
    return read(wanted).converted(widest(graph_[wanted].type.kind));
  }

 private:
  struct Pending {
    int reads_left = 0;
    bool is_settled = false;
    Tensor value;
  };

  Tensor read(NodeId id) {
    Pending& each = needed_.at(id);
    return --each.reads_left == 0 ? std::move(each.value) : each.value;
  }

  /// Its operands are settled.
  void settle(NodeId id) {
    Pending& each = needed_.at(id);
    if (std::exchange(each.is_settled, true)) return;
    Interruptible::poll();
    std::vector<Tensor> operands;
    for (const NodeId operand : graph_[id].operands) operands.push_back(read(operand));
    std::optional<Tensor> value = intercept_ ? intercept_(id, operands) : std::nullopt;
    if (!value) value = evaluate(graph_[id], std::move(operands));
    each.value = std::move(*value);
    if (const NodeId second = second_result_of(graph_, id); needed_.contains(second))
      settle(second);
  }

  Tensor evaluate(const Node& node, std::vector<Tensor> operands) {
    std::vector<const Tensor*> known;
    for (const Tensor& operand : operands) known.push_back(&operand);
    check_indices(graph_, node, known, scalars_);

    if (const auto* input = std::get_if<op::Input>(&node.op)) {
      const Tensor& given = inputs_[input->slot];
      return input->dtype == DType::F32 ? given : given.converted(input->dtype);
    }
    if (node.is<op::Quantize>())
      return operands[0].converted(node.as<op::Quantize>().format).converted(DType::F64);
    if (node.is<op::State>()) return states_.at(node.name);
    if (node.is<op::Constant>()) return node.as<op::Constant>().whole();
    if (node.is_second_result()) return std::move(second_result_);
    if (node.is<op::RankSum>()) {
      if (node.as<op::RankSum>().ranks == 1) return operands[0].converted(DType::F64);
      throw Error({"E0507", node.span, "the reference evaluator runs on one rank alone"});
    }
    if (node.is<op::Copy>()) return operands[0];
    if (node.is<op::Reshape>()) return operands[0].reshaped(node.type.rows, node.type.cols);
    if (node.is<op::SetRows>()) return set_rows(node, std::move(operands));

    Tensor out(widest(node.type.kind), node.type.actual_rows().value(scalars_), node.type.cols);
    compute(node, operands, out);
    return out;
  }

  Tensor set_rows(const Node& node, std::vector<Tensor> operands) const {
    Tensor table = std::exchange(operands[0], {}).converted(widest(node.type.kind));
    const Tensor& x = operands[1];
    const int64_t first = node.as<op::SetRows>().first_row.value(scalars_);
    for (int64_t row = 0; row < x.rows(); ++row) {
      const int64_t target = operands.size() > 2 ? operands[2].int_at(row) - 1 : first + row;
      for (int64_t col = 0; col < x.cols(); ++col) {
        copy_element(x, row * x.cols() + col, table, target * x.cols() + col);
      }
    }
    return table;
  }

  void compute(const Node& node, Operands in, Tensor& out) {
    const Overloaded cases{
        [&](const op::Number& op) {
          node.type.kind == Kind::Int ? out.set_int(0, op.integer) : out.set_real(0, op.real);
        },
        [&](const op::Map& op) { reference::map(info(op.function), in, out); },
        [&](const op::Norm& op) { reference::norm(op, in, out); },
        [&](const op::RowReduce& op) { reference::reduce_rows(op.reduction, in[0], out); },
        [&](const op::Rope& op) {
          reference::rope(op.head_width, op.first_row.value_or(Position{}).value(scalars_), in,
                          out);
        },
        [&](const op::Matmul& op) { reference::matmul(op, matmul_shape(graph_, node), in, out); },
        [&](const op::Attention& op) {
          second_result_ = Tensor(DType::F64, out.rows(), op.heads);
          reference::attention(node, scalars_, in, out, second_result_);
        },
        [&](const op::Formula&) { reference::formula({*node.body, in, scalars_}, node, out); },
        [&](const op::RowLoop& op) {
          second_result_ = in.back().converted(DType::F64);
          const Tensor* sequences = op.has_sequences ? &in[in.size() - 2] : nullptr;
          reference::row_loop({*node.body, in, scalars_}, node, sequences, second_result_, out);
        },
        [&](const op::CausalConv&) {
          second_result_ = in.back().converted(DType::F64);
          reference::causal_conv(in, second_result_, out);
        },
        [&](const op::GatedDelta& op) {
          second_result_ = in.back().converted(DType::F64);
          reference::gated_delta(op, in, second_result_, out);
        },
        [&](const op::Hadamard&) { reference::hadamard(in[0], in[1].cols(), out); },
        [&](const op::Argmax&) { reference::argmax(in[0], out); },
        [&](const op::TopK& op) { reference::top_k(op, in[0], out); },
        [&](const op::SortPairs&) { reference::sort_pairs(in[0], out); },
        [&](const op::Sample& op) { reference::sample(op, in, out); },
        [&](const op::MixHeads&) { reference::mix_heads(in[0], in[1], out); },
        [&](const op::Pick&) {
          rearrange(out, [&](int64_t row, int64_t col) {
            return Place{in[0], row, in[1].int_at(row * out.cols() + col) - 1};
          });
        },
        [&](const op::Slice& op) {
          rearrange(out, [&](int64_t row, int64_t col) {
            return Place{in[0], row, col / op.keep * op.unit + op.skip + col % op.keep};
          });
        },
        [&](const op::Rows& op) {
          rearrange(out, [&](int64_t row, int64_t col) {
            return Place{in[0], op.first_row.value(scalars_) + row, col};
          });
        },
        [&](const op::Gather&) {
          const int64_t width = in[0].cols();
          rearrange(out, [&](int64_t row, int64_t col) {
            return Place{in[0], in[1].int_at(row * in[1].cols() + col / width) - 1, col % width};
          });
        },
        [&](const op::Transpose&) {
          rearrange(out, [&](int64_t row, int64_t col) { return Place{in[0], col, row}; });
        },
        [&](const op::Join& op) {
          const int64_t left = in[0].cols() / op.heads;
          const int64_t right = in[1].cols() / op.heads;
          rearrange(out, [&](int64_t row, int64_t col) {
            const int64_t head = col / (left + right);
            const int64_t within = col % (left + right);
            return within < left ? Place{in[0], row, head * left + within}
                                 : Place{in[1], row, head * right + within - left};
          });
        },
        [&](const auto&) { throw std::logic_error("the reference lacks " + op_name(node)); }};
    std::visit(cases, node.op);
  }

  const Graph& graph_;
  std::span<const int64_t> scalars_;
  Operands inputs_;
  const States& states_;
  Intercept intercept_;

  /// Only those that are needed: a model asks for many small constants of one graph.
  std::map<NodeId, Pending> needed_;
  Tensor second_result_;  ///< Left by an op for the node that follows it.
};

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(Graph graph, States& states) : graph_(std::move(graph)), states_(states) {}

  std::vector<Tensor> run(Bindings bindings) override {
    check_bindings(graph_, bindings);
    const std::vector<NodeId> ends = graph_.ends();
    Evaluation evaluation(graph_, bindings.scalars, bindings.inputs, states_, ends);
    evaluation.compute_all();
    std::vector<Tensor> values;
    for (const NodeId id : ends) values.push_back(evaluation.take(id));

    // Only now, so that a run that fails leaves the state as it was.
    size_t next = graph_.results.size();
    for (const Update& update : graph_.updates) {
      states_[graph_[update.state].name] = std::move(values[next++]);
    }
    values.resize(graph_.results.size());
    return values;
  }

 private:
  Graph graph_;
  States& states_;
};

class ReferenceEngine final : public Engine {
 public:
  DType real_type() const override { return DType::F64; }

  std::unique_ptr<Executable> prepare(const Graph& graph) override {
    verify(graph);
    declare_states(graph, states_);
    return std::make_unique<ReferenceExecutable>(graph, states_);
  }

  void reset_state() override {
    for (auto& [name, state] : states_) state = Tensor(state.dtype(), state.rows(), state.cols());
  }

 private:
  States states_;
};

}  // namespace

std::unique_ptr<Engine> make_reference_engine() { return std::make_unique<ReferenceEngine>(); }

Tensor evaluate_constant(const Graph& graph, NodeId id) {
  return Evaluation(graph, {}, {}, {}, {id}).take(id);
}

void declare_states(const Graph& graph, States& states) {
  for (const Node& node : graph.nodes) {
    if (!node.is<op::State>()) continue;
    const TensorType& type = node.type;
    const DType dtype = widest(type.kind);
    const Tensor& state = states.try_emplace(node.name, dtype, type.rows, type.cols).first->second;
    if (state.dtype() == dtype && state.rows() == type.rows && state.cols() == type.cols) continue;
    throw Error({"E0505", node.span, "the state " + node.name + " already has another type"});
  }
}

std::unique_ptr<ReferenceRun> start_reference_run(const Graph& graph, const Bindings& bindings,
                                                  const States& states,
                                                  const std::vector<NodeId>& wanted,
                                                  ReferenceRun::Intercept intercept) {
  return std::make_unique<Evaluation>(graph, bindings.scalars, bindings.inputs, states, wanted,
                                      std::move(intercept));
}

}  // namespace logos
