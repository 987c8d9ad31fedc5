// One of a model's graphs, compiled, with its inputs and scalars set by name.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "frontend/frontend.h"

namespace logos {

/// The graph's scalar of this name, or kNone.
ScalarId find_scalar(const Graph& graph, std::string_view name);

/// What the graph does not read is not set.
class CompiledStep {
 public:
  CompiledStep(const Trace& trace, Engine& engine);

  void set_scalar(std::string_view name, int64_t value);
  void set_input(std::string_view name, Tensor value);

  /// Sets an Int input of one column, and the size that counts its rows.
  void set_column(std::string_view name, std::span<const int64_t> values);

  std::span<const int64_t> scalars() const { return bindings_.scalars; }

  /// Sets all the graph's scalars, in order.
  void set_scalars(std::vector<int64_t> values) { bindings_.scalars = std::move(values); }

  /// Runs a graph that only updates state.
  void apply();

  /// Gives the first result.
  Tensor run();

  /// For an engine `with_queue`; see DeviceExecutable.
  void start(bool is_fed);
  Tensor collect();

 private:
  const Graph& graph_;
  std::unique_ptr<Executable> executable_;
  Bindings bindings_;
  std::map<std::string_view, const Node*> inputs_;
};

}  // namespace logos
