// Records tensor ops in a graph. When the program needs a tensor's value, it runs the graph so far
// and starts a new one.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "frontend/frontend.h"
#include "frontend/tracing/history.h"
#include "frontend/tracing/value.h"
#include "ir/graph_builder.h"

namespace logos::frontend {

struct Expr;

/// Prepares operands for broadcasting. A reduction's result gets its dropped axes back, with a
/// length of 1, where that makes it line up with the tensor that was reduced, as in `X minus the
/// mean of each row`.
std::vector<Value> aligned(std::vector<Value> operands);

/// The shape that the tensors among the operands broadcast to, or nullopt if they do not.
std::optional<Shape> common_shape(const std::vector<Value>& operands);

/// Counts the ops that have been recorded, by kind. The difference across a phrase shows whether it
/// is elementwise, only moves data, or does more, wherever it is defined.
struct Work {
  int64_t maps = 0;    ///< Elementwise ops.
  int64_t others = 0;  ///< Ops that are neither elementwise nor only move data.
  int64_t moves = 0;

  Work operator-(const Work& other) const {
    return {maps - other.maps, others - other.others, moves - other.moves};
  }
};

class Builder {
 public:
  /// Without an engine nothing runs, and the whole program becomes one graph.
  Builder(Engine* engine, const Environment& environment, const Span& start);

  bool can_run() const { return engine_ != nullptr; }
  void stop_running() { engine_ = nullptr; }

  /// How Real data on the host is stored.
  DType real_type() const { return real_type_; }

  /// The sentence that new nodes are attributed to. The span is kept by reference, so it must be
  /// the program's own.
  const Span& sentence() const { return *sentence_; }
  void set_sentence(const Span& span) { sentence_ = &span; }

  /// Sets the sentence of the main file that has called into a module, or null outside such a call.
  void set_caller(std::shared_ptr<const Span> caller) { caller_ = std::move(caller); }

  /// Sets the built-in phrase that is being evaluated, and returns the previous one. See `number`.
  const Expr* exchange_phrase(const Expr* phrase) { return std::exchange(phrase_, phrase); }

  /// The same for the program's own phrase that has called into the prelude.
  const Expr* exchange_site(const Expr* site) { return std::exchange(site_, site); }

  const Work& work() const { return work_; }

  /// A tensor of zeros, with the dtype that the host uses for this type.
  Tensor zeros(const TensorType& type) const;

  /// Data that the program holds. It enters the graph as an Input when an op first reads it.
  TensorRef input(Tensor data, const std::string& name = "", DType format = DType::F32);
  TensorRef constant(Tensor data, const std::string& weight_name = "");

  /// An Input whose contents the program cannot look at, because it is given anew for each run.
  TensorRef opaque_input(const TensorType& type, Tensor data, const std::string& name, DType format,
                         const Storage& storage);

  RunTimeInt add_scalar(Scalar scalar, int64_t value);
  const Scalar& scalar(ScalarId id) const { return graph().scalars[id]; }
  /// Returns `type` with each run-time size replaced by its current value.
  TensorType as_bound(TensorType type) const;

  TensorRef add(Op op, const std::vector<TensorRef>& operands, const TensorType& type,
                std::shared_ptr<const Graph> body = nullptr);

  /// Adds an elementwise op. Each operand is a tensor, an Int or a Real. The caller must have
  /// checked that they broadcast.
  TensorRef map(Pointwise function, const std::vector<Value>& operands);

  /// Fails at `span` if a tensor of this shape would be past the limit.
  void check_size(const Shape& shape, const Span& span) const;

  /// Fails at `span` unless a tensor of this type can be stored in `format`.
  static void check_format(DType format, const TensorType& type, bool is_weight, const Span& span);

  /// Rounds to `format` with a Quantize node. For F32 it returns `tensor` itself.
  TensorRef round(const TensorRef& tensor, DType format);

  /// Reads as many rows of `table` as `type` has. In training, once `first` has changed, the row
  /// numbers become an input, so that a loop over batches is not planned again for each batch.
  TensorRef read_rows(const TensorRef& table, Position first, const TensorType& type);

  /// The next version of `table`. The rows are rounded to its format, and go where `write` says or
  /// to the rows that `numbers` names.
  TensorRef write_rows(const TensorRef& table, const op::SetRows& write, TensorRef rows,
                       const TensorRef& numbers = nullptr);

  /// `tensor` itself if it already has that shape.
  TensorRef reshape(const TensorRef& tensor, const Shape& shape);
  TensorRef reshape(const TensorRef& tensor, int64_t rows, int64_t cols) {
    return reshape(tensor, {{rows}, {cols}});
  }

  /// The result's axes are the tensor's, in this order. Those that are left out have a length of 1.
  TensorRef reorder(const TensorRef& tensor, const std::vector<int>& axes);

  /// Removes these axes, whose length is 1. The result remembers where they were; see `aligned`.
  TensorRef drop_axes(const TensorRef& tensor, Axes axes);

  /// Starts to record the tape, which `gradient` needs.
  void record_history() { history_ = std::make_unique<History>(); }
  bool takes_gradients() const { return history_ != nullptr; }

  /// The gradient of a single Real with respect to a tensor of Reals.
  TensorRef gradient(const TensorRef& loss, const TensorRef& tensor);

  /// The same items, with the gradient that op::OwnGradient gives for these further operands.
  TensorRef with_own_gradient(const TensorRef& tensor, const std::vector<TensorRef>& operands = {});

  /// Notes that the tensor's value has been used as a plain number. A gradient through it would be
  /// incomplete, and is refused with `reason`.
  void lose_track_of(const TensorRef& tensor, const std::string& reason);

  /// Gives a tensor that has no name yet, and its node, this one.
  void name(const TensorRef& tensor, const std::string& name);

  /// The tensor's contents, running the graph if need be. Null if it cannot be run.
  const Tensor* contents(const TensorRef& tensor);

  /// The bounds of an Int tensor that hold for any inputs, and not only for the current ones.
  Interval interval_of(const TensorRef& tensor);

  /// Whether the tensor is an input or a constant, perhaps reshaped, so that `check_bindings` can
  /// check its values before a run.
  bool is_given(const TensorRef& tensor) const;

  /// Runs the graph. Every tensor that is still referred to then has its contents on the host.
  void flush();

  /// Flushes if a loop has made the graph long, so that memory and compile time stay bounded. It
  /// also flushes after each whole step of training.
  void flush_if_long();

  /// The graph as it is run or returned: pruned, rewritten and verified.
  Graph finished(const Graph& graph) const;

  NodeId node_of(const TensorRef& tensor);
  Graph& graph() { return nodes_.graph(); }
  const Graph& graph() const { return nodes_.graph(); }
  Bindings& bindings() { return bindings_; }

  /// For messages: "T", "T by 576", and "a T by 576 tensor of Real".
  std::string spelled(const Extent& extent) const;
  std::string shape_of(const TensorType& type) const;
  std::string describe(const TensorType& type) const;
  std::string describe(const Value& value) const;

 private:
  /// Where a number is used: the call into the prelude, the built-in phrase, the op, and the
  /// operand.
  using NumberPlace = std::tuple<const Expr*, const Expr*, Pointwise, size_t>;

  /// The bits of the first number in a place, and whether another has stood there since.
  struct NumberHistory {
    uint64_t first;
    bool has_changed = false;

    bool changes_with(uint64_t bits) { return has_changed |= bits != first; }
  };

  /// A scalar operand. It is a constant in the kernel until a different value is seen in the same
  /// place, and from then on an input, so that a loop does not compile a kernel for each pass.
  TensorRef number(const op::Number& value, Kind kind, const NumberPlace& place);

  /// `map`, for operands that `aligned` has already prepared.
  TensorRef map_aligned(Pointwise function, const std::vector<Value>& operands);

  void check_widths(const Node& node, const std::vector<TensorRef>& operands) const;
  TensorRef on_host(Tensor data, const std::string& name);
  void attach(const TensorRef& tensor, Node node);
  op::Input bind(Tensor data, DType format);

  // builder_history.cpp
  NodeId step_of(const TensorRef& tensor);
  NodeId add_node(Node node);
  NodeId node_for(NodeId step);
  std::optional<NodeId> node_at_hand(NodeId step);
  TensorRef tensor_for(NodeId step);

  Engine* engine_;
  const Environment& environment_;
  DType real_type_;
  const Span* sentence_;
  std::shared_ptr<const Span> caller_;
  const Expr* phrase_ = nullptr;
  const Expr* site_ = nullptr;
  Work work_;
  std::map<NumberPlace, NumberHistory> numbers_;
  std::map<std::pair<const Expr*, const Expr*>, NumberHistory>
      first_rows_;  ///< By site and phrase.
  GraphBuilder nodes_;
  std::unique_ptr<History> history_;
  Bindings bindings_;
  std::vector<std::weak_ptr<TensorCell>> attached_;
};

}  // namespace logos::frontend
