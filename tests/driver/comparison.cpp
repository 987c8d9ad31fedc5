#include "tests/driver/comparison.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "driver/reports/difference.h"
#include "driver/reports/seeded_inputs.h"
#include "driver/reports/verification.h"
#include "ir/reference.h"
#include "tests/flags.h"
#include "tests/platform.h"

namespace logos {
namespace {

/// Some 100 times float32's rounding.
constexpr double kShake = 1e-5;
constexpr int kShakes = 20;

bool has_rounding(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, &Node::is<op::Quantize>);
}

bool needs_more_than_f16(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const DType format = format_of(graph, id);
    if (format == DType::Q8_0 || format == DType::BF16) return true;
  }
  return false;
}

Node factors_near_one(const TensorType& type, Random& random) {
  Tensor factors(DType::F64, type.has_fixed_rows() ? type.rows() : 1, type.cols());
  std::uniform_real_distribution near_one(1 - kShake, 1 + kShake);
  for (int64_t index = 0; index < factors.size(); ++index)
    factors.set_real(index, near_one(random));
  return {op::Constant{factors}, {}, {Kind::Real, factors.rows(), factors.cols()}};
}

/// The graph with each Real operand multiplied by factors near 1.
Graph shaken(const Graph& graph, Random& random) {
  Graph result{graph.scalars, {}, graph.results, graph.updates};
  std::vector<NodeId> new_id;
  for (Node node : graph.nodes) {
    const NodeId version = overwritten_by(node);
    for (NodeId& operand : node.operands) {
      const Node& source = graph[operand];
      const bool is_exact = operand == version || node.is<op::StateAfter>() ||
                            source.is<op::Number, op::Quantize>() ||
                            source.type.kind == Kind::Int ||
                            (node.is<op::Hadamard>() && &operand == &node.operands[1]);
      operand = new_id[operand];
      if (is_exact) continue;
      const NodeId factors = result.add(factors_near_one(source.type, random));
      operand = result.add({op::Map{Pointwise::Multiply}, {operand, factors}, source.type});
    }
    new_id.push_back(result.add(std::move(node)));
  }
  for (Result& each : result.results) each.node = new_id[each.node];
  for (Update& update : result.updates) update = {new_id[update.state], new_id[update.version]};
  return result;
}

/// What an add loses depends on its precision, so float32 and float64 agree on it only at the
/// scale of the sum, which is another of the results.
double least_scale(const Graph& graph, size_t index, const Results& expected) {
  const auto* map = std::get_if<op::Map>(&graph[graph.results[index].node].op);
  if (map == nullptr || map->function != Pointwise::AddError) return 0;
  double scale = 0;
  for (const Tensor& result : expected) scale = std::max(scale, largest_magnitude(result));
  return scale;
}

/// Describes the first result that is beyond the tolerance, if there is one.
std::string first_difference(const Graph& graph, const std::vector<Results>& found,
                             const std::vector<Results>& expected) {
  for (size_t run = 0; run < expected.size(); ++run) {
    for (size_t index = 0; index < expected[run].size(); ++index) {
      const Tensor& ours = found[run][index];
      const Tensor& right = expected[run][index];
      if (ours.rows() != right.rows() || ours.cols() != right.cols()) {
        throw std::logic_error(graph.results[index].name + " has the wrong shape");
      }
      const auto [error, item] = difference(ours, right, least_scale(graph, index, expected[run]));
      if (error <= VerifyOptions{}.tolerance) continue;
      return fmt::format("in run {}, item {} of {} should be {}, but is {}", run + 1, item + 1,
                         graph.results[index].name, right.real_at(item), ours.real_at(item));
    }
  }
  return "";
}

/// Puts right each item that is off by no more than twice what shaking moved it.
void excuse_items(Tensor& found, const Tensor& expected, const Tensor& moved) {
  for (int64_t item = 0; item < found.size(); ++item) {
    const double right = expected.real_at(item);
    if (std::abs(found.real_at(item) - right) <= 2 * std::abs(moved.real_at(item) - right)) {
      found.set_real(item, right);
    }
  }
}

}  // namespace

const std::shared_ptr<const Registry>& shipped_registry() {
  static const std::shared_ptr<const Registry> registry = Compiler({}).registry();
  return registry;
}

CompilerOptions options_for(std::string_view target) {
  const bool is_cpu = target == "cpu";
  return {.target = std::string(target),
          .target_options = {.threads = is_cpu ? 2 : 0, .simulate = !is_cpu}};
}

std::vector<std::string> targets_under_test() {
  if (const auto chosen = test_flag("target")) return {std::string(find_target(*chosen).name)};
  std::vector<std::string> names;
  for (const Target& target : all_targets()) names.emplace_back(target.name);
  if (!kHasTriton) {
    std::erase(names, "spyre");
    MESSAGE("skipped on spyre: Triton needs Linux");
  }
  return names;
}

Example example_of(const std::string& text, const std::string& entry) {
  InputSeeder seeder(0);
  Trace trace = trace_program(*parse_text(text, "example.lg", stdlib_folder()),
                              seeder.filling({.entry = entry}));
  Graph& graph = trace.graph;
  for (const Update& update : graph.updates) {
    graph.results.push_back({"the state " + graph[update.state].name, update.version});
  }

  Example example{graph, {seeder.bindings_for(trace, /*largest=*/true)}};
  if (!graph.scalars.empty() || !graph.updates.empty()) {
    example.runs.push_back(seeder.bindings_for(trace, /*largest=*/false));
  }
  return example;
}

std::vector<Results> run_all(Engine& engine, const Example& example) {
  // An engine knows a state by its name, and other examples use the same names.
  static int started = 0;
  Graph graph = example.graph;
  for (Node& node : graph.nodes) {
    if (node.is<op::State>()) node.name += fmt::format("_{}", ++started);
  }
  const std::unique_ptr<Executable> executable = engine.prepare(graph);
  std::vector<Results> results;
  for (const Bindings& bindings : example.runs) results.push_back(executable->run(bindings));
  return results;
}

std::vector<Results> reference_results(const Example& example) {
  return run_all(*make_reference_engine(), example);
}

Finding judge(const Example& example, std::vector<Results> found,
              const std::vector<Results>& expected) {
  const std::string at_first = first_difference(example.graph, found, expected);
  if (at_first.empty()) return {};

  Random random;
  for (int attempt = 0; attempt < kShakes; ++attempt) {
    const auto moved = reference_results({shaken(example.graph, random), example.runs});
    for (size_t run = 0; run < found.size(); ++run) {
      for (size_t index = 0; index < found[run].size(); ++index) {
        excuse_items(found[run][index], expected[run][index], moved[run][index]);
      }
    }
    if (!first_difference(example.graph, found, expected).empty()) continue;
    // Among many values that are rounded, a few always lie halfway.
    return has_rounding(example.graph) ? Finding{}
                                       : Finding{Finding::Kind::IllConditioned, at_first};
  }
  return {Finding::Kind::Fault, first_difference(example.graph, found, expected)};
}

Comparison::Comparison(const CompilerOptions& options,
                       const std::shared_ptr<const Registry>& registry)
    : compiler_(options, registry) {}

Finding Comparison::compare(const Example& example, const std::vector<Results>& expected) {
  if (!engine_) engine_ = compiler_.make_engine();
  bool is_planned = false;
  compiler_.on_compiled = [&](const Compiled&) { is_planned = true; };
  std::vector<Results> found;
  try {
    found = run_all(*engine_, example);
  } catch (const std::exception& error) {
    if (!is_planned && dynamic_cast<const Error*>(&error) != nullptr) {
      if (compiler_.options().target == "spyre" && needs_more_than_f16(example.graph)) {
        return {Finding::Kind::LacksFormat};
      }
      return {Finding::Kind::Refused, error.what()};
    }
    engine_.reset();  // A simulator may have stopped.
    return {Finding::Kind::Fault, error.what()};
  }
  return judge(example, std::move(found), expected);
}

}  // namespace logos
