#include "frontend/frontend.h"

#include <algorithm>

#include "frontend/offers.h"
#include "frontend/tracing/interpreter.h"

namespace logos {
namespace {

using namespace frontend;

/// A scalar result is 1 by 1. Texts and lists are not results.
std::optional<Tensor> as_tensor(const Value& value, DType real_type) {
  if (const TensorRef tensor = tensor_in(value)) {
    return (tensor->type.kind == Kind::Int ? tensor->data : tensor->data.converted(real_type))
        .shaped(sizes_of(tensor->type));
  }
  if (!is_number(value) && !is<bool>(value)) return std::nullopt;
  Tensor scalar(is<double>(value) ? real_type : DType::I64, 1, 1);
  if (is<double>(value)) {
    scalar.set_real(0, std::get<double>(value));
  } else {
    scalar.set_int(0, is<bool>(value) ? int64_t{std::get<bool>(value)} : std::get<int64_t>(value));
  }
  return scalar;
}

/// Traces as much of the program as needs no run, so that a wrong shape or a misspelled `--set`
/// stops it before it shows anything. Other faults wait until the run reaches them.
void check_shapes_first(const Program& program, const Environment& environment) {
  Environment silent = environment;
  silent.most_traced_sentences = 100'000;
  silent.fill = nullptr;
  silent.warn = nullptr;
  try {
    Interpreter(program, silent, nullptr).run();
  } catch (const Error& error) {
    using enum Fault;
    std::vector<Diagnostic> faults = error.diagnostics();
    std::erase_if(faults, [](const Diagnostic& fault) {
      return is_one_of(fault, {NeedsRun, RunTimeRows, RunTimeNumber, PastLimit});
    });
    const auto stops_early = [](const Diagnostic& fault) {
      return is_one_of(fault,
                       {WrongShape, CannotRepeat, InnerSizes, DoesNotDivide, DimensionConflict,
                        NoSuchAxis, LengthsDiffer, UnusedSetting, TwoReadings, UnusedFocus});
    };
    if (std::ranges::any_of(faults, stops_early)) throw Error(std::move(faults));
  }
}

bool has_offers(const Error& error) {
  return std::ranges::any_of(error.diagnostics(),
                             [](const Diagnostic& fault) { return !fault.offers.empty(); });
}

std::vector<NamedTensor> run_whole(const Program& program, const Environment& environment,
                                   Engine& engine) {
  check_shapes_first(program, environment);
  Interpreter interpreter(program, environment, &engine);
  NamedValues values = interpreter.run();
  for (const VariableRef& state : interpreter.states()) {
    if (values.find(state->state_name) == nullptr) values.put(state->state_name, state->value);
  }
  interpreter.builder().flush();
  if (environment.on_end) environment.on_end();

  std::vector<NamedTensor> results;
  for (const auto& [name, value] : values.all()) {
    const std::optional<Tensor> tensor = as_tensor(value, engine.real_type());
    if (!tensor) continue;
    results.push_back(
        {name, interpreter.storage_of(name).counts_from_zero ? tensor->plus(-1) : *tensor});
  }
  return results;
}

Trace trace_whole(const Program& program, const Environment& environment) {
  Interpreter interpreter(program, environment, nullptr);
  Builder& builder = interpreter.builder();
  Graph& graph = builder.graph();
  const NamedValues values = interpreter.run();
  for (const auto& [name, value] : values.all()) {
    const TensorRef tensor = tensor_in(value);
    if (!tensor) continue;
    const NodeId node = builder.node_of(tensor);
    if (interpreter.declares_outputs() || !graph[node].is_leaf()) {
      graph.results.push_back({name, node, interpreter.storage_of(name)});
    }
  }
  for (const VariableRef& state : interpreter.states()) {
    const Update update{state->first_state->node, std::get<TensorRef>(state->value)->node};
    if (update.version != update.state) graph.updates.push_back(update);
  }
  Trace trace{builder.finished(graph), std::move(builder.bindings()), interpreter.names()};
  if (environment.on_end) environment.on_end();
  return trace;
}

}  // namespace

std::vector<NamedTensor> run_program(const Program& program, const Environment& environment,
                                     Engine& engine) {
  try {
    return run_whole(program, environment, engine);
  } catch (const Error& error) {
    if (!has_offers(error)) throw;
    throw with_checked_offers(error, program, environment);
  }
}

Trace trace_program(const Program& program, const Environment& environment) {
  try {
    return trace_whole(program, environment);
  } catch (const Error& error) {
    if (!has_offers(error)) throw;
    throw with_checked_offers(error, program, environment);
  }
}

}  // namespace logos
