// Builds the graph lazily, and runs what there is of it when a value is needed.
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

/// The operands as they meet item by item. A reduction's result lines up with a tensor that has as
/// many axes as its source had, wherever the lost ones were.
std::vector<Value> aligned(std::vector<Value> operands);

/// What the tensors among them repeat to; nothing if they cannot.
std::optional<Shape> common_shape(const std::vector<Value>& operands);

/// How many ops of each sort have been asked for. It tells what sort of phrase asked.
struct Work {
  int64_t maps = 0;    ///< Item by item.
  int64_t others = 0;  ///< Not counting those that only move items.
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

  /// The sentence that new nodes come from. Its span is the program's, which outlives this.
  const Span& sentence() const { return *sentence_; }
  void set_sentence(const Span& span) { sentence_ = &span; }

  /// The program's own sentence that has called into a module, or null.
  void set_caller(std::shared_ptr<const Span> caller) { caller_ = std::move(caller); }

  /// Sets the phrase that new numbers come from, and gives the one before.
  const Expr* exchange_phrase(const Expr* phrase) { return std::exchange(phrase_, phrase); }

  /// The same for the program's own phrase that has called into the prelude.
  const Expr* exchange_site(const Expr* site) { return std::exchange(site_, site); }

  const Work& work() const { return work_; }

  /// Zeros, in the type that such data has on the host.
  Tensor zeros(const TensorType& type) const;

  /// Data that the program holds. It enters the graph as an Input when an op first reads it.
  TensorRef input(Tensor data, const std::string& name = "", DType format = DType::F32);
  TensorRef constant(Tensor data, const std::string& weight_name = "");

  /// An Input of a traced program whose contents the program cannot look at.
  TensorRef opaque_input(const TensorType& type, Tensor data, const std::string& name, DType format,
                         const Storage& storage);

  RunTimeInt add_scalar(Scalar scalar, int64_t value);
  const Scalar& scalar(ScalarId id) const { return graph().scalars[id]; }
  /// With each run-time size at the value that it is bound to.
  TensorType as_bound(TensorType type) const;

  TensorRef add(Op op, const std::vector<TensorRef>& operands, const TensorType& type,
                std::shared_ptr<const Graph> body = nullptr);

  /// Each operand is a tensor, an Int or a Real. They repeat as in NumPy, and must be able to.
  TensorRef map(Pointwise function, const std::vector<Value>& operands);

  /// Fails at `span` if a tensor of this shape would be past the limit.
  void check_size(const Shape& shape, const Span& span) const;

  /// Fails at `span` unless a tensor of this type can be stored so.
  static void check_format(DType format, const TensorType& type, bool is_weight, const Span& span);

  /// A Quantize, unless the format is F32, which asks for nothing.
  TensorRef round(const TensorRef& tensor, DType format);

  /// So many rows of `table` as `type` has. In training, once `first` has moved, their numbers are
  /// an input, so that a loop over batches is not planned again for each.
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

  /// Without these axes, which have a length of 1, though it remembers where they were.
  TensorRef drop_axes(const TensorRef& tensor, Axes axes);

  /// From now on, keeps what `gradient` needs.
  void record_history() { history_ = std::make_unique<History>(); }
  bool takes_gradients() const { return history_ != nullptr; }

  /// Of one Real, with respect to a tensor of Reals.
  TensorRef gradient(const TensorRef& loss, const TensorRef& tensor);

  /// The same items, with the gradient that op::OwnGradient gives for these further operands.
  TensorRef with_own_gradient(const TensorRef& tensor, const std::vector<TensorRef>& operands = {});

  /// For a tensor whose value goes on as a plain number.
  void lose_track_of(const TensorRef& tensor, const std::string& reason);

  /// Gives a tensor that has no name yet, and its node, this one.
  void name(const TensorRef& tensor, const std::string& name);

  /// The tensor's contents, running the graph if need be. Null if it cannot be run.
  const Tensor* contents(const TensorRef& tensor);

  /// Of an Int tensor, whatever the inputs. What an input holds today proves nothing.
  Interval interval_of(const TensorRef& tensor);

  /// Whether the tensor is one that `check_bindings` can look into.
  bool is_given(const TensorRef& tensor) const;

  /// Runs the graph. Every tensor that is still referred to then has its contents on the host.
  void flush();

  /// Flushes a graph that a loop has made long, so that memory and compile time stay bounded, or
  /// that holds a whole step of training.
  void flush_if_long();

  /// The graph as it is run or returned: pruned, rewritten and verified.
  Graph finished(const Graph& graph) const;

  NodeId node_of(const TensorRef& tensor);
  Graph& graph() { return nodes_.graph(); }
  const Graph& graph() const { return nodes_.graph(); }
  Bindings& bindings() { return bindings_; }

  /// "T by 576", and "a T by 576 tensor of Real".
  std::string spelled(const Extent& extent) const;
  std::string shape_of(const TensorType& type) const;
  std::string describe(const TensorType& type) const;
  std::string describe(const Value& value) const;

 private:
  /// A site, a phrase, one of its maps, and which operand of that.
  using NumberPlace = std::tuple<const Expr*, const Expr*, Pointwise, size_t>;

  /// The bits of the first number in a place, and whether another has stood there since.
  struct NumberHistory {
    uint64_t first;
    bool has_changed = false;

    bool changes_with(uint64_t bits) { return has_changed |= bits != first; }
  };

  /// Part of its kernel until its place has held another value, and from then on an input, so
  /// that a loop does not compile a kernel for each pass.
  TensorRef number(const op::Number& value, Kind kind, const NumberPlace& place);

  /// The same for operands that line up as they stand.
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
