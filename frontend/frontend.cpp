#include "frontend/frontend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/offers.h"
#include "frontend/tracing/backward_pass.h"
#include "frontend/tracing/interpreter.h"
#include "frontend/training.h"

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

/// The bytes of the inputs and tables that a trace has made for itself, such as random draws.
class MadeBytes {
 public:
  explicit MadeBytes(const Environment& environment) : given_(environment.inputs) {}

  int64_t so_far(Builder& builder) {
    for (const Graph& graph = builder.graph(); counted_ < graph.size(); ++counted_) {
      const Node& node = graph[counted_];
      if (const auto* table = std::get_if<op::Constant>(&node.op)) {
        if (table->weight_name.empty()) bytes_ += table->data.byte_size();
      } else if (node.is<op::Input>() && !given_.contains(node.name)) {
        bytes_ += builder.bindings().inputs[node.as<op::Input>().slot].byte_size();
      }
    }
    return bytes_;
  }

 private:
  const std::map<std::string, Tensor>& given_;
  NodeId counted_ = 0;
  int64_t bytes_ = 0;
};

/// Traces as much of the program as needs no run, so that a wrong shape or a misspelled `--set`
/// stops it before it shows anything. Other faults wait until the run reaches them.
void check_shapes_first(const Program& program, const Environment& environment) {
  Environment silent = environment;
  silent.most_traced_sentences = 100'000;
  silent.fill = nullptr;
  silent.warn = nullptr;
  try {
    Interpreter interpreter(program, silent, nullptr);
    // A trace would keep the draws of every step of training, so it ends once they are many.
    constexpr int64_t kMostMadeBytes = 8 << 20;
    MadeBytes made(environment);
    if (interpreter.builder().takes_gradients()) {
      silent.on_tensor = [&](const Span&, const std::string&, const Span&) {
        if (made.so_far(interpreter.builder()) > kMostMadeBytes) silent.most_traced_sentences = 0;
      };
    }
    interpreter.run();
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

std::vector<NamedTensor> starts_of_parameters(Interpreter& interpreter) {
  std::vector<NamedTensor> starts;
  for (const std::string& name : interpreter.parameters()) {
    const NodeId state = interpreter.state_named(name)->first_state->node;
    starts.push_back({name, interpreter.builder().graph()[state].as<op::State>().start});
  }
  return starts;
}

TrainingTrace trace_whole(const Program& program, const Environment& environment,
                          const std::set<std::string>& unused_results) {
  Interpreter interpreter(program, environment, nullptr);
  Builder& builder = interpreter.builder();
  Graph& graph = builder.graph();
  const NamedValues values = interpreter.run();
  std::vector<NamedValue> differentiated;
  for (const auto& [name, value] : values.all()) {
    const TensorRef tensor = tensor_in(value);
    if (!tensor) continue;
    const NodeId node = builder.node_of(tensor);
    if (interpreter.declares_outputs() || !graph[node].is_leaf()) {
      graph.results.push_back({name, node, interpreter.storage_of(name)});
      if (tensor->type.kind == Kind::Real && !unused_results.contains(name))
        differentiated.push_back({name, tensor});
    }
  }
  for (const VariableRef& state : interpreter.states()) {
    const Update update{state->first_state->node, std::get<TensorRef>(state->value)->node};
    if (update.version != update.state) graph.updates.push_back(update);
  }
  if (!environment.gradients_of.empty()) {
    graph.updates.clear();
    try {
      graph.results = backward_pass(interpreter, differentiated);
    } catch (const Failure& failure) {
      throw Error(failure.diagnostic);
    }
  }
  Trace trace{builder.finished(graph), std::move(builder.bindings()), interpreter.names()};
  if (environment.on_end) environment.on_end();
  return {std::move(trace), starts_of_parameters(interpreter)};
}

}  // namespace

std::vector<NamedTensor> run_program(const Program& program, const Environment& environment,
                                     Engine& engine) {
  try {
    return run_whole(program, environment, engine);
  } catch (const Error& error) {
    throw with_checked_offers(error, program, environment);
  }
}

Trace trace_program(const Program& program, const Environment& environment) {
  return trace_for_training(program, environment, {}).trace;
}

std::map<std::string, std::string> own_modules_of(const Program& program) {
  std::map<std::string, std::string> texts;
  for (const Module& module : program.modules) {
    if (&module == &program.modules.front() || !program.is_in_library(module.path))
      texts[module.path] = fmt::to_string(fmt::join(module.start.source->lines, "\n"));
  }
  return texts;
}

TrainingTrace trace_for_training(const Program& program, const Environment& environment,
                                 const std::set<std::string>& unused_results) {
  try {
    return trace_whole(program, environment, unused_results);
  } catch (const Error& error) {
    throw with_checked_offers(error, program, environment);
  }
}

}  // namespace logos
