#include "driver/verification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "driver/explanation.h"
#include "driver/seeded_inputs.h"
#include "driver/tracing.h"
#include "ir/reference.h"

namespace logos {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double distance(const Tensor& found, const Tensor& expected, int64_t index) {
  if (expected.dtype() == DType::I64) {
    return found.int_at(index) == expected.int_at(index) ? 0 : kInfinity;
  }
  const double a = found.real_at(index);
  const double b = expected.real_at(index);
  // What is too large for binary32 is rightly infinite there.
  if (a == static_cast<float>(b) && std::isinf(a)) return 0;
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == std::isnan(b) ? 0 : kInfinity;
  return std::abs(a - b);
}

std::string spell_element(const Tensor& tensor, int64_t index) {
  return tensor.dtype() == DType::I64 ? std::to_string(tensor.int_at(index))
                                      : fmt::format("{:.9g}", tensor.real_at(index));
}

/// For each stage, the nodes whose values are whole after it. A joined tensor may be stored in
/// parts by several stages, and a stage that writes a buffer twice leaves only the later version.
std::vector<std::vector<NodeId>> finished_values(const Plan& plan) {
  std::map<NodeId, size_t> last_stage;
  for (size_t stage = 0; stage < plan.stages.size(); ++stage) {
    for (const Task& task : plan.stages[stage].tasks) {
      for (const NodeId id : stores_of(plan.graph, task)) last_stage[id] = stage;
    }
  }
  std::vector<std::vector<NodeId>> values(plan.stages.size());
  for (const auto& [node, stage] : last_stage) {
    std::erase(values[stage], previous_version(plan.graph, node));
    values[stage].push_back(node);
  }
  return values;
}

/// Runs each graph on the reference and then on the target, and gives the target's results.
class ComparingEngine : public Engine {
 public:
  ComparingEngine(const Compiler& compiler, double tolerance)
      : compiler_(compiler), tolerance_(tolerance), target_(compiler_.make_engine()) {
    if (compiler.options().target == "reference") {
      throw Error("there is nothing to compare the reference with; name another --target");
    }
  }

  DType real_type() const override { return target_->real_type(); }

  std::unique_ptr<Executable> prepare(const Graph& graph) override {
    auto pair = std::make_unique<Pair>(*this);
    compiler_.on_compiled = [&](const Compiled& compiled) {
      pair->graph = compiled.plan.graph;
      pair->finished = finished_values(compiled.plan);
    };
    pair->target = target_->prepare(graph);

    Graph exposed = pair->graph;
    for (const std::vector<NodeId>& nodes : pair->finished) {
      for (const NodeId id : nodes) exposed.results.push_back({fmt::format("%{}", id), id});
    }
    pair->reference = reference_->prepare(exposed);
    return pair;
  }

  void reset_state() override {
    reference_->reset_state();
    target_->reset_state();
  }

  const Agreement& agreement() const { return agreement_; }

 private:
  struct Pair : Executable {
    explicit Pair(ComparingEngine& owner) : engine(owner) {}
    std::vector<Tensor> run(Bindings bindings) override {
      return engine.run(*this, std::move(bindings));
    }

    ComparingEngine& engine;
    Graph graph;
    std::vector<std::vector<NodeId>> finished;
    std::unique_ptr<Executable> target;
    std::unique_ptr<Executable> reference;  ///< Gives the results, then `finished` in order.
  };

  std::vector<Tensor> run(Pair& pair, Bindings bindings) {
    const std::vector<Tensor> expected = pair.reference->run(bindings);
    size_t next = pair.graph.results.size();
    compiler_.observer = [&](const FinishedStage& done) {
      ++agreement_.launches;
      const tile::Kernel& kernel = done.module.kernels[done.module.launches[done.stage].kernel];
      const std::string culprit =
          fmt::format("the kernel {} (launch {})", kernel.name, done.stage + 1);
      const auto sentences = sentences_of(done.plan.graph, nodes_of(done.plan.stages[done.stage]));
      for (const NodeId id : pair.finished[done.stage]) {
        ++agreement_.values;
        compare(done.read(id), expected[next++], pair.graph[id], culprit, sentences);
      }
    };
    std::vector<Tensor> results = pair.target->run(std::move(bindings));
    for (size_t index = 0; index < results.size(); ++index) {
      const Result& result = pair.graph.results[index];
      compare(results[index], expected[index], pair.graph[result.node], "the result " + result.name,
              {});
    }
    return results;
  }

  void compare(const Tensor& found, const Tensor& expected, const Node& node,
               const std::string& culprit, const std::vector<Span>& sentences) {
    if (found.rows() != expected.rows() || found.cols() != expected.cols()) {
      throw std::logic_error(culprit + " gives a value of the wrong shape");
    }
    const auto [error, index] = difference(found, expected);
    agreement_.worst_error = std::max(agreement_.worst_error, error);
    if (error <= tolerance_) return;

    Diagnostic diagnostic{
        "E0901", node.span,
        fmt::format(
            "{} differs from the reference: row {}, column {} of {} should be {}, but is {}",
            culprit, index / expected.cols() + 1, index % expected.cols() + 1,
            node.name.empty() ? "this " + op_name(node) : node.name, spell_element(expected, index),
            spell_element(found, index))};
    for (const Span& sentence : sentences) {
      if (sentence.source == node.span.source && sentence.line == node.span.line) continue;
      diagnostic.notes.push_back({sentence, "the kernel also computes this"});
    }
    if (std::isfinite(error)) {
      diagnostic.help = fmt::format(
          "that is {:.2g} of the largest value; --tolerance allows {:.2g}", error, tolerance_);
    }
    throw Error(std::move(diagnostic));
  }

  Compiler compiler_;
  double tolerance_;
  std::unique_ptr<Engine> target_;
  std::unique_ptr<Engine> reference_ = make_reference_engine();
  Agreement agreement_;
};

}  // namespace

Difference difference(const Tensor& found, const Tensor& expected) {
  Difference worst;
  double largest = std::numeric_limits<float>::min();
  for (int64_t index = 0; index < expected.size(); ++index) {
    const double value = std::abs(expected.real_at(index));
    if (value <= std::numeric_limits<float>::max()) largest = std::max(largest, value);
    const double error = distance(found, expected, index);
    if (error > worst.error) worst = {error, index};
  }
  worst.error /= largest;
  return worst;
}

Agreement verify_program(const Compiler& compiler, const Program& program, Environment environment,
                         const VerifyOptions& options) {
  ComparingEngine engine(compiler, options.tolerance);
  InputSeeder seeder(options.seed);
  environment = seeder.filling(std::move(environment));
  environment.show = [](const std::string&) {};
  const std::optional<Trace> trace = trace_unless_branching(program, environment);
  if (!trace) {
    run_program(program, environment, engine);
    return engine.agreement();
  }

  const std::unique_ptr<Executable> executable = engine.prepare(trace->graph);
  executable->run(seeder.bindings_for(*trace, /*largest=*/true));
  // A second run meets the state that the first left, at other sizes and positions.
  if (!trace->graph.scalars.empty() || !trace->graph.updates.empty()) {
    executable->run(seeder.bindings_for(*trace, /*largest=*/false));
  }
  return engine.agreement();
}

Agreement verify_model(const Compiler& compiler, Model& model, const VerifyOptions& options) {
  ComparingEngine engine(compiler, options.tolerance);
  Sequence sequence(model, engine);
  Random random(options.seed);
  const auto draw = [&](int64_t wanted) {
    if (sequence.is_full()) sequence.clear();
    const int64_t count = std::min({wanted, model.block(), model.context() - sequence.length()});
    return seeded_tokens(count, model.vocabulary(), random);
  };
  // Each of the model's graphs, at sizes that no tile divides.
  sequence.read(draw(13));
  sequence.step(draw(5));
  sequence.step(draw(1));
  return engine.agreement();
}

}  // namespace logos
