#include "driver/verification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "driver/difference.h"
#include "driver/explanation.h"
#include "driver/seeded_inputs.h"
#include "driver/tracing.h"
#include "ir/reference.h"

namespace logos {
namespace {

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

/// A Quantize node, and the rows of a stored value that hold what it gave.
struct StoredRounding {
  NodeId quantize;
  NodeId holder;
  Position first_row{};
};

std::vector<StoredRounding> stored_roundings(const Plan& plan, size_t stage,
                                             const std::vector<NodeId>& finished) {
  std::vector<StoredRounding> roundings;
  for (const NodeId id : finished) {
    if (plan.graph[id].is<op::Quantize>()) roundings.push_back({id, id});
  }
  for (const Task& task : plan.stages[stage].tasks) {
    for (const Store& store : task.stores) {
      const Node& write = plan.graph[store.destination];
      if (!write.is<op::SetRows>() || !plan.graph[write.operands[1]].is<op::Quantize>() ||
          !std::ranges::binary_search(task.nodes, write.operands[1])) {
        continue;
      }
      roundings.push_back({write.operands[1], store.destination, store.first_row});
    }
  }
  return roundings;
}

Tensor rows_of(const Tensor& table, int64_t first, int64_t count) {
  Tensor rows(DType::F32, count, table.cols());
  for (int64_t index = 0; index < rows.size(); ++index) {
    rows.set_real(index, table.real_at(first * table.cols() + index));
  }
  return rows;
}

bool is_map(const Node& node, std::initializer_list<Pointwise> functions) {
  return node.is<op::Map>() && std::ranges::count(functions, node.as<op::Map>().function) != 0;
}

/// What a sum loses to rounding differs with the precision, so it is judged on the scale of the
/// sum's terms, as is whatever only moves it or adds it up. Any other value has a 0 here.
std::vector<double> least_scales(const Graph& graph, const std::map<NodeId, Tensor>& values) {
  using enum Pointwise;
  std::vector<double> scales(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool keeps_scale = is_map(node, {Add, Subtract, Negate, Abs}) ||
                             node.is<op::RowReduce, op::Quantize, op::Slice, op::Rows, op::Gather,
                                     op::Transpose, op::Reshape, op::Join, op::SetRows, op::Copy>();
    for (const NodeId operand : node.operands) {
      if (keeps_scale) scales[id] = std::max(scales[id], scales[operand]);
      if (is_map(node, {AddError})) {
        scales[id] = std::max(scales[id], largest_magnitude(values.at(operand)));
      }
    }
  }
  return scales;
}

/// Runs a graph on the target and then on the reference, and gives the target's results.
///
/// A value near a tie may rightly be rounded either way, and all that follows then differs. So the
/// reference is given each rounded value that the target stored, and that value is itself judged
/// against what the reference would have rounded.
class ComparingExecutable : public Executable {
 public:
  ComparingExecutable(const Graph& graph, Compiler& compiler, Engine& target, Engine& reference,
                      double tolerance, Agreement& agreement)
      : compiler_(compiler), tolerance_(tolerance), agreement_(agreement) {
    compiler_.on_compiled = [&](const Compiled& compiled) { study(compiled); };
    target_ = target.prepare(graph);
    reference_ = reference.prepare(exposed_graph());
  }

  std::vector<Tensor> run(Bindings bindings) override {
    std::map<NodeId, Tensor> found;
    compiler_.observer = [&](const FinishedStage& done) {
      const Launch& launch = launches_[done.stage];
      for (const NodeId id : launch.finished) found[id] = done.read(id);
      for (const auto& [id, holder, first_row] : launch.roundings) {
        found[id] = rows_of(done.read(holder), first_row.value(bindings.scalars),
                            graph_[id].type.actual_rows().value(bindings.scalars));
      }
    };
    std::vector<Tensor> results = target_->run(bindings);

    for (const auto& [id, slot] : rounded_slots_) {
      bindings.inputs.resize(slot);
      bindings.inputs.push_back(found.at(id));
    }
    std::vector<Tensor> values = reference_->run(std::move(bindings));
    Expected expected;
    for (size_t index = 0; index < values.size(); ++index) {
      expected.values[exposed_[index]] = std::move(values[index]);
    }
    expected.least_scales = least_scales(graph_, expected.values);

    for (const Launch& launch : launches_) {
      ++agreement_.launches;
      std::set<NodeId> stored(launch.finished.begin(), launch.finished.end());
      for (const StoredRounding& rounding : launch.roundings) stored.insert(rounding.quantize);
      agreement_.values += std::ssize(stored);
      for (const NodeId id : stored)
        compare(found[id], expected, id, launch.name, launch.sentences);
    }
    for (size_t index = 0; index < results.size(); ++index) {
      const Result& result = graph_.results[index];
      compare(results[index], expected, result.node, "the result " + result.name, {});
    }
    return results;
  }

 private:
  struct Launch {
    std::string name;
    std::vector<Span> sentences;
    std::vector<NodeId> finished;
    std::vector<StoredRounding> roundings;
  };

  struct Expected {
    std::map<NodeId, Tensor> values;
    std::vector<double> least_scales;
  };

  void study(const Compiled& compiled) {
    const Plan& plan = compiled.plan;
    graph_ = plan.graph;
    for (const std::vector<NodeId>& finished : finished_values(plan)) {
      const size_t stage = launches_.size();
      const tile::Kernel& kernel = compiled.module.kernels[compiled.module.launches[stage].kernel];
      launches_.push_back({fmt::format("the kernel {} (launch {})", kernel.name, stage + 1),
                           sentences_of(graph_, nodes_of(plan.stages[stage])), finished,
                           stored_roundings(plan, stage, finished)});
    }
  }

  /// Its results are all the values that `run` looks at, and each stored Quantize is an Input.
  Graph exposed_graph() {
    std::set<NodeId> wanted;
    for (const Result& result : graph_.results) wanted.insert(result.node);
    for (const Launch& launch : launches_) {
      wanted.insert(launch.finished.begin(), launch.finished.end());
      for (const StoredRounding& rounding : launch.roundings) rounded_slots_[rounding.quantize] = 0;
    }
    int free_slot = 0;
    for (const Node& node : graph_.nodes) {
      if (node.is<op::Input>()) free_slot = std::max(free_slot, node.as<op::Input>().slot + 1);
      if (is_map(node, {Pointwise::AddError})) {
        wanted.insert(node.operands.begin(), node.operands.end());
      }
    }

    Graph exposed = graph_;
    for (auto& [id, slot] : rounded_slots_) {
      slot = free_slot++;
      wanted.insert(graph_[id].operands[0]);
      exposed.nodes[id].op = op::Input{slot, format_of(graph_, id)};
      exposed.nodes[id].operands.clear();
    }
    exposed_.assign(wanted.begin(), wanted.end());
    exposed.results.clear();
    for (const NodeId id : exposed_) exposed.results.push_back({fmt::format("%{}", id), id});
    return exposed;
  }

  void compare(const Tensor& found, const Expected& all, NodeId id, const std::string& culprit,
               const std::vector<Span>& sentences) {
    const Node& node = graph_[id];
    const bool is_rounded = rounded_slots_.contains(id);
    const Tensor& expected = all.values.at(is_rounded ? node.operands[0] : id);
    if (found.rows() != expected.rows() || found.cols() != expected.cols()) {
      throw std::logic_error(culprit + " gives a value of the wrong shape");
    }
    const DType format = format_of(graph_, id);
    const auto [error, index] =
        is_rounded ? rounding_difference(found, expected, format, all.least_scales[id])
                   : difference(found, expected, all.least_scales[id]);
    agreement_.worst_error = std::max(agreement_.worst_error, error);
    if (error <= tolerance_) return;

    Diagnostic diagnostic{
        "E0901", node.span,
        fmt::format(
            "{} differs from the reference: row {}, column {} of {} should be {}{}, but is {}",
            culprit, index / expected.cols() + 1, index % expected.cols() + 1,
            node.name.empty() ? "this " + op_name(node) : node.name, spell_element(expected, index),
            is_rounded ? fmt::format(" rounded to {}", name_of(format)) : "",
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

  Compiler& compiler_;
  double tolerance_;
  Agreement& agreement_;
  Graph graph_;  ///< The plan's.
  std::vector<Launch> launches_;
  std::map<NodeId, int> rounded_slots_;
  std::vector<NodeId> exposed_;
  std::unique_ptr<Executable> target_;
  std::unique_ptr<Executable> reference_;
};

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
    return std::make_unique<ComparingExecutable>(graph, compiler_, *target_, *reference_,
                                                 tolerance_, agreement_);
  }

  void reset_state() override {
    reference_->reset_state();
    target_->reset_state();
  }

  const Agreement& agreement() const { return agreement_; }

 private:
  Compiler compiler_;
  double tolerance_;
  std::unique_ptr<Engine> target_;
  std::unique_ptr<Engine> reference_ = make_reference_engine();
  Agreement agreement_;
};

}  // namespace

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
