#include "frontend/function_trace.h"

#include <algorithm>
#include <map>

#include "frontend/tracing/interpreter.h"

namespace logos {
namespace {

using namespace frontend;

const Function& function_named(const Program& program, const std::string& name) {
  return *std::ranges::find(program.modules.front().functions, name, &Function::name);
}

}  // namespace

std::vector<std::string> functions_of(const Program& program) {
  std::vector<std::string> names;
  for (const Function& function : program.modules.front().functions) names.push_back(function.name);
  return names;
}

std::vector<std::string> parameters_of(const Program& program, const std::string& function) {
  const Function& found = function_named(program, function);
  std::vector<std::string> names;
  for (const Parameter& parameter : found.parameters)
    names.push_back(lowercase(found.variables[parameter.variable].name));
  return names;
}

std::vector<Argument> example_arguments(const Program& program, const std::string& function,
                                        int rank, uint32_t seed) {
  if (!program.faults.empty()) throw Error(program.faults);
  const Function& found = function_named(program, function);
  const int64_t least = 3 + seed;
  std::map<std::string, int64_t> lengths;
  std::vector<Argument> arguments;
  for (const Parameter& parameter : found.parameters) {
    const VariableInfo& info = found.variables[parameter.variable];
    const auto refuse = [&](const Span& span, std::string_view wanted) {
      throw Error(
          diagnose(Fault::WrongType, span, '`' + info.name + "`, in a rule,", wanted, "not"));
    };
    if (info.type->base == Base::Real) {
      // No rule has such a number of its own.
      arguments.emplace_back(0.317 + 0.0731 * static_cast<double>(arguments.size() + seed));
      continue;
    }
    if (info.type->base != Base::Tensor) refuse(info.span, "a tensor or a Real");
    Shape shape(info.type->shape.empty() ? rank : 0, {least});
    for (const Expr* length : info.type->shape) {
      if (const auto* fixed = std::get_if<int64_t>(length->as<Value>());
          fixed != nullptr && *fixed >= 1) {
        shape.push_back({*fixed});
      } else if (const auto* name = length->as<Name>()) {
        shape.push_back(
            {lengths.try_emplace(name->text, least + std::ssize(lengths)).first->second});
      } else {
        refuse(length->span, "of sizes that are names or counts");
      }
    }
    const bool is_int = info.type->element != nullptr && info.type->element->base == Base::Int;
    arguments.emplace_back(TensorType::of(is_int ? Kind::Int : Kind::Real, shape));
  }
  return arguments;
}

Graph trace_function(const Program& program, const std::string& function,
                     const std::vector<Argument>& arguments, const std::vector<Scalar>& scalars) {
  const Function& found = function_named(program, function);
  const Environment nothing;
  try {
    if (found.parameters.size() != arguments.size())
      fail(Fault::ArgumentCount, found.span, function, found.parameters.size(), arguments.size());
    Interpreter interpreter(program, found, nothing, nullptr);
    Builder& builder = interpreter.builder();
    for (const Scalar& scalar : scalars) builder.add_scalar(scalar, scalar.min);
    std::vector<Value> values;
    for (const Argument& argument : arguments) {
      if (const auto* type = std::get_if<TensorType>(&argument)) {
        values.emplace_back(builder.opaque_input(
            *type, Tensor(type->kind == Kind::Int ? DType::I64 : DType::F32, 1, 1), "", DType::F32,
            {}));
      } else {
        values.emplace_back(std::get<double>(argument));
      }
    }
    const Value result = interpreter.call_with(found, values);
    if (!is<TensorRef>(result))
      fail(Fault::WrongType, found.span, "the result", "a tensor", builder.describe(result));
    const NodeId node = builder.node_of(std::get<TensorRef>(result));
    builder.graph().results.push_back({"result", node});
    return builder.finished(builder.graph());
  } catch (const Failure& failure) {
    throw Error(failure.diagnostic);
  }
}

}  // namespace logos
