// The interface for running a graph. The reference evaluator and the compiler both implement it.
#pragma once

#include <memory>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// The values that a graph is given for one run.
struct Bindings {
  std::vector<int64_t> scalars;  ///< One for each of the graph's scalars.
  std::vector<Tensor> inputs;    ///< By slot, in any stored type of the right kind.
};

/// Throws an Error that marks the sentence if an input has the wrong shape, or if a scalar, a
/// position, or an input that names rows is out of range. Kernels rely on this check.
void check_bindings(const Graph& graph, const Bindings& bindings);

class Executable {
 public:
  virtual ~Executable() = default;

  /// Gives the graph's results in order, and applies its updates to the engine's state. No tensor
  /// that the caller still holds is ever changed.
  virtual std::vector<Tensor> run(Bindings bindings) = 0;
};

/// An engine's executables share one copy of each weight and each State, and must not outlive it.
class Engine {
 public:
  virtual ~Engine() = default;

  /// The type of the Real tensors that it returns: F32, or F64 for the reference evaluator.
  virtual DType real_type() const = 0;

  virtual std::unique_ptr<Executable> prepare(const Graph& graph) = 0;

  /// Gives every State the value that it started with.
  virtual void reset_state() = 0;
};

}  // namespace logos
