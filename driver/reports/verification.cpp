#include "driver/reports/verification.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "driver/reports/difference.h"
#include "driver/reports/explanation.h"
#include "driver/reports/seeded_inputs.h"
#include "driver/tracing.h"
#include "ir/narrow_inputs.h"
#include "ir/reference_run.h"
#include "runtime/ranks.h"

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

/// What a launch leaves for the reference to judge.
struct Launch {
  std::string name;
  std::vector<Span> sentences;
  std::vector<NodeId> finished;

  /// For each finished table, the writes since its last finished version, the latest first.
  std::map<NodeId, std::vector<NodeId>> writes{};

  std::vector<NodeId> sums{};  ///< Those across the ranks that it is the first to gather.
};

std::vector<Launch> launches_of(const Compiled& compiled) {
  const Plan& plan = compiled.plan;
  const Graph& graph = plan.graph;
  std::vector<Launch> launches;
  std::set<NodeId> seen;
  for (const std::vector<NodeId>& finished : finished_values(plan)) {
    const size_t stage = launches.size();
    const tile::Kernel& kernel = compiled.module.kernels[compiled.module.launches[stage].kernel];
    Launch& launch =
        launches.emplace_back(fmt::format("the kernel {} (launch {})", kernel.name, stage + 1),
                              sentences_of(graph, nodes_of(plan.stages[stage])), finished);
    for (const NodeId table : finished) {
      for (NodeId id = table; graph[id].is<op::SetRows>() && seen.insert(id).second;
           id = graph[id].operands[0]) {
        launch.writes[table].push_back(id);
      }
    }
    for (const Task& task : plan.stages[stage].tasks) {
      for (const auto& [sum, all] : task.gathered) {
        if (seen.insert(sum).second) launch.sums.push_back(sum);
      }
    }
  }
  return launches;
}

/// The reference's exchanges follow each launch's own, so all ranks must group theirs alike.
void check_ranks_agree(const std::vector<Launch>& launches) {
  std::string groups;
  for (const Launch& launch : launches) {
    if (!launch.sums.empty()) groups += fmt::format("{} ", launch.sums.size());
  }
  if (!on_any_rank(from_first_rank(groups) != groups)) return;
  throw Error("the ranks fuse their sums differently, so verify cannot follow them; add --no-fuse");
}

bool is_map(const Node& node, std::initializer_list<Pointwise> functions) {
  return node.is<op::Map>() && std::ranges::count(functions, node.as<op::Map>().function) != 0;
}

/// What a sum loses to rounding differs with the precision, so it is judged on the scale of the
/// sum's terms, as is whatever only moves it or adds it up. Any other value has a 0 here.
double least_scale(const Node& node, std::span<const Tensor> operands,
                   const std::vector<double>& scales) {
  using enum Pointwise;
  const bool keeps_scale = is_map(node, {Add, Subtract, Negate, Abs}) || node.traits().only_moves ||
                           node.traits().is_a_store || node.is<op::Reduce, op::Scan, op::Copy>();
  double scale = 0;
  for (size_t place = 0; place < operands.size(); ++place) {
    if (keeps_scale) scale = std::max(scale, scales[node.operands[place]]);
    if (is_map(node, {AddError})) scale = std::max(scale, largest_magnitude(operands[place]));
  }
  return scale;
}

/// One run of the reference, which keeps pace with the target so that neither's values pile up.
///
/// A value near a tie may rightly be rounded either way, and all that follows then differs. So the
/// reference is given each rounded value that the target stored, and that value is itself judged
/// against what the reference would have rounded.
class Judge {
 public:
  Judge(const Graph& graph, const std::vector<Launch>& launches, const Bindings& bindings,
        ReferenceRun::States& states, double tolerance, Agreement& agreement)
      : graph_(graph),
        scalars_(bindings.scalars),
        states_(states),
        tolerance_(tolerance),
        agreement_(agreement),
        scales_(graph.nodes.size()),
        reference_(start_reference_run(graph, bindings, states, wanted_for(launches),
                                       std::bind_front(&Judge::intercept, this))) {}

  void check(const Launch& launch, const FinishedStage& done) {
    ++agreement_.launches;
    for (const NodeId sum : launch.sums) {
      given_[sum] = sum_across_ranks(reference_->take(graph_[sum].operands[0]));
    }
    std::map<NodeId, Tensor> found;
    for (const NodeId id : launch.finished) found[id] = done.read(id);

    // In the graph's order, since one rounding may feed another.
    std::multimap<NodeId, NodeId> holders;
    for (const NodeId id : launch.finished) {
      if (graph_[id].is<op::Quantize>()) holders.emplace(id, id);
    }
    for (const auto& [table, writes] : launch.writes) {
      for (const NodeId id : roundings_in(writes)) holders.emplace(id, table);
    }
    std::map<NodeId, std::map<NodeId, Places>> places;
    for (const auto& [id, holder] : holders) {
      const Tensor unrounded = reference_->take(graph_[id].operands[0]);
      Tensor rounded = found[holder];
      if (holder != id) {
        if (!places.contains(holder)) places[holder] = places_of(launch.writes.at(holder));
        rounded = rounded_rows(id, unrounded, found[holder], places[holder].at(id));
      }
      compare_rounding(rounded, unrounded, id, launch);
      if (!was_rounded_.contains(id)) given_[id] = rounded.converted(DType::F64);
    }
    for (const NodeId id : launch.finished) {
      if (!graph_[id].is<op::Quantize>()) compare(found[id], id, launch);
    }
    agreement_.values += std::ssize(found);
    for (const auto& [id, holder] : holders) agreement_.values += found.contains(id) ? 0 : 1;
  }

  void finish(const std::vector<Tensor>& results) {
    for (size_t index = 0; index < results.size(); ++index) {
      const Result& result = graph_.results[index];
      compare(results[index], result.node, {"the result " + result.name, {}, {}});
    }
    std::vector<Tensor> versions;
    for (const Update& update : graph_.updates)
      versions.push_back(reference_->take(update.version));
    for (size_t index = 0; index < versions.size(); ++index) {
      states_[graph_[graph_.updates[index].state].name] = std::move(versions[index]);
    }
  }

 private:
  /// For each of a table's rows that still holds a rounded value, the row of that value.
  using Places = std::map<int64_t, int64_t>;

  std::set<NodeId> roundings_in(const std::vector<NodeId>& writes) const {
    std::set<NodeId> roundings;
    for (const NodeId write : writes) {
      const NodeId rows = graph_[write].operands[1];
      if (graph_[rows].is<op::Quantize>()) roundings.insert(rows);
    }
    return roundings;
  }

  /// Each node as often as `check` and `finish` take it.
  std::vector<NodeId> wanted_for(const std::vector<Launch>& launches) const {
    std::vector<NodeId> wanted = graph_.ends();
    for (const Launch& launch : launches) {
      for (const NodeId sum : launch.sums) wanted.push_back(graph_[sum].operands[0]);
      for (const NodeId id : launch.finished) {
        wanted.push_back(graph_[id].is<op::Quantize>() ? graph_[id].operands[0] : id);
      }
      for (const auto& [table, writes] : launch.writes) {
        const std::set<NodeId> roundings = roundings_in(writes);
        if (roundings.empty()) continue;
        for (const NodeId id : roundings) wanted.push_back(graph_[id].operands[0]);
        for (const NodeId write : writes) {
          if (graph_[write].operands.size() > 2) wanted.push_back(graph_[write].operands[2]);
        }
      }
    }
    return wanted;
  }

  std::optional<Tensor> intercept(NodeId id, std::span<const Tensor> operands) {
    scales_[id] = least_scale(graph_[id], operands, scales_);
    if (graph_[id].is<op::Quantize>()) was_rounded_.insert(id);
    auto given = given_.extract(id);
    return given ? std::optional(std::move(given.mapped())) : std::nullopt;
  }

  /// By the value written. Of two rows that go to one place, only the later can still be seen.
  std::map<NodeId, Places> places_of(const std::vector<NodeId>& writes) {
    std::map<NodeId, Places> places;
    std::set<int64_t> taken;
    for (const NodeId id : writes) {
      const Node& write = graph_[id];
      const Tensor numbers =
          write.operands.size() > 2 ? reference_->take(write.operands[2]) : Tensor();
      const int64_t first = write.as<op::SetRows>().first_row.value(scalars_);
      Places& seen = places[write.operands[1]];
      for (int64_t row = graph_[write.operands[1]].type.actual_rows().value(scalars_); row-- > 0;) {
        int64_t place = numbers.empty() ? first + row : numbers.int_at(row) - 1;
        if (writes_to_ring(write)) place %= write.type.rows();
        if (taken.insert(place).second) seen[place] = row;
      }
    }
    return places;
  }

  /// The target's rounding where the table shows it, and the reference's elsewhere.
  Tensor rounded_rows(NodeId id, const Tensor& unrounded, const Tensor& table,
                      const Places& places) const {
    Tensor rows = unrounded.converted(format_of(graph_, id)).converted(DType::F64);
    const int64_t cols = rows.cols();
    for (const auto& [place, row] : places) {
      for (int64_t col = 0; col < cols; ++col) {
        rows.set_real(row * cols + col, table.real_at(place * cols + col));
      }
    }
    return rows;
  }

  static void check_shape(const Tensor& found, const Tensor& expected, const Launch& launch) {
    if (found.rows() == expected.rows() && found.cols() == expected.cols()) return;
    throw std::logic_error(launch.name + " gives a value of the wrong shape");
  }

  void compare(const Tensor& found, NodeId id, const Launch& launch) {
    const Tensor expected = reference_->take(id);
    check_shape(found, expected, launch);
    report(difference(found, expected, scales_[id]), found, expected, id, launch, "");
  }

  void compare_rounding(const Tensor& found, const Tensor& unrounded, NodeId id,
                        const Launch& launch) {
    check_shape(found, unrounded, launch);
    const DType format = format_of(graph_, id);
    report(rounding_difference(found, unrounded, format, scales_[graph_[id].operands[0]]), found,
           unrounded, id, launch, fmt::format(" rounded to {}", name_of(format)));
  }

  void report(Difference worst, const Tensor& found, const Tensor& expected, NodeId id,
              const Launch& launch, const std::string& rounding) {
    const auto [error, index] = worst;
    agreement_.worst_error = std::max(agreement_.worst_error, error);
    if (error <= tolerance_) return;

    const Node& node = graph_[id];
    Diagnostic diagnostic{
        "E0901", node.span,
        fmt::format(
            "{} differs from the reference: row {}, column {} of {} should be {}{}, but is {}",
            launch.name, index / expected.cols() + 1, index % expected.cols() + 1,
            node.name.empty() ? "this " + op_name(node) : node.name, spell_element(expected, index),
            rounding, spell_element(found, index))};
    for (const Span& sentence : launch.sentences) {
      if (sentence.source == node.span.source && sentence.line == node.span.line) continue;
      diagnostic.notes.push_back({sentence, "the kernel also computes this"});
    }
    if (std::isfinite(error)) {
      diagnostic.help = fmt::format(
          "that is {:.2g} of the largest value; --tolerance allows {:.2g}", error, tolerance_);
    }
    throw Error(std::move(diagnostic));
  }

  const Graph& graph_;
  std::span<const int64_t> scalars_;
  ReferenceRun::States& states_;
  double tolerance_;
  Agreement& agreement_;
  std::vector<double> scales_;      ///< By node: see `least_scale`.
  std::map<NodeId, Tensor> given_;  ///< What the reference is to take in place of its own value.
  std::set<NodeId> was_rounded_;    ///< The roundings that it is already past.
  std::unique_ptr<ReferenceRun> reference_;
};

/// Runs a graph on the target and on the reference, and gives the target's results.
class ComparingExecutable : public Executable {
 public:
  ComparingExecutable(const Graph& graph, Compiler& compiler, Engine& target,
                      ReferenceRun::States& states, double tolerance, Agreement& agreement)
      : compiler_(compiler), states_(states), tolerance_(tolerance), agreement_(agreement) {
    compiler_.on_compiled = [&](const Compiled& compiled) {
      graph_ = compiled.plan.graph;
      launches_ = launches_of(compiled);
    };
    target_ = target.prepare(graph);
    check_ranks_agree(launches_);
  }

  std::vector<Tensor> run(Bindings bindings) override {
    declare_states(graph_, states_);
    Judge judge(graph_, launches_, bindings, states_, tolerance_, agreement_);
    compiler_.observer = [&](const FinishedStage& done) {
      judge.check(launches_[done.stage], done);
    };
    std::vector<Tensor> results = target_->run(bindings);
    judge.finish(results);
    on_any_rank(false);  // No rank reports an agreement until all have reached it.
    return results;
  }

 private:
  Compiler& compiler_;
  ReferenceRun::States& states_;
  double tolerance_;
  Agreement& agreement_;
  Graph graph_;  ///< The plan's.
  std::vector<Launch> launches_;
  std::unique_ptr<Executable> target_;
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
    return std::make_unique<ComparingExecutable>(graph, compiler_, *target_, states_, tolerance_,
                                                 agreement_);
  }

  void reset_state() override {
    states_.clear();
    target_->reset_state();
  }

  const Agreement& agreement() const { return agreement_; }

 private:
  Compiler compiler_;
  double tolerance_;
  std::unique_ptr<Engine> target_;
  ReferenceRun::States states_;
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

  const std::unique_ptr<Executable> executable =
      engine.prepare(with_narrow_inputs(trace->graph, trace->bindings));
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
