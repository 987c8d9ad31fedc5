// The tape for reverse-mode differentiation. Each op that the program records is one *step* on it.
// The graph cannot serve as the tape, because it merges and simplifies nodes, and starts again
// whenever it has run.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "frontend/tracing/value.h"
#include "ir/gradients/backward.h"

namespace logos::frontend {

class History {
 public:
  /// Where a step's value can be found. If it is in none of these places, it is recomputed.
  struct Entry {
    std::weak_ptr<TensorCell> cell{};
    NodeId node = kNone;  ///< In the graph that is being built.
    TensorRef kept{};     ///< A copy of its data, which outlives the cell.

    /// Whether a gradient has been taken with respect to it, and of which loss last.
    bool is_differentiated = false;
    std::weak_ptr<TensorCell> loss{};

    /// If the steps behind it have been dropped, the tensors that a gradient could have reached
    /// through them.
    std::vector<std::weak_ptr<TensorCell>> cut_off{};
  };

  Graph& tape() { return tape_; }
  Entry& operator[](NodeId step);

  /// Puts a tensor on the tape. The node's operands are steps.
  void record(const TensorRef& tensor, Node node);
  void record_source(const TensorRef& tensor);

  /// Adds the gradient of `loss` with respect to `tensor` to the tape, and returns its step. Both
  /// must be on the tape.
  NodeId gradient(const TensorRef& loss, const TensorRef& tensor, const Span& sentence);

  /// Refuses any later gradient with respect to this tensor or the live tensors that it depends on.
  void lose_track_of(const TensorRef& tensor, const Note& why);

  /// Whether a loss has been differentiated since the graph last ran, and may be again.
  bool is_amid_gradients() const { return backward_ && !loss_.expired(); }
  bool has_ended_gradients() const { return backward_ && loss_.expired(); }

  /// Before the graph runs, `forget` drops the steps that no later gradient can need. Afterwards,
  /// `keep_values` saves the computed values of those that remain.
  void forget();
  void keep_values();

 private:
  /// The steps that a gradient could reach from this one, which comes first.
  std::vector<NodeId> ancestry(NodeId step) const;

  /// The live tensors that a step depends on, including those behind dropped steps.
  std::set<TensorRef> living_ancestors(NodeId step);

  Graph tape_;
  std::vector<Entry> entries_;
  std::weak_ptr<TensorCell> loss_;
  std::optional<gradients::Backward> backward_;
  std::map<NodeId, Span> cuts_;  ///< By step, where the way to it from the loss has been dropped.
};

}  // namespace logos::frontend
