#include "driver/models/pass.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/models/families.h"
#include "runtime/formats/checkpoint.h"

namespace logos {

namespace fs = std::filesystem;

bool runs_in_one_pass(const fs::path& folder, const ModelOptions& options) {
  return !takes_tokens(*program_for(*open_checkpoint(folder), folder, options.program));
}

std::shared_ptr<const Program> one_pass_program_for(const Checkpoint& checkpoint,
                                                    const fs::path& folder, const fs::path& given) {
  std::shared_ptr<const Program> program = program_for(checkpoint, folder, given);
  if (!takes_tokens(*program)) return program;
  throw Error(
      "this is a language model, and neither an encoder nor a vision model\n"
      "help: see `logosc generate` and `logosc score`");
}

PassModel::PassModel(const fs::path& folder, const ModelOptions& options, int64_t batch)
    : checkpoint_(open_checkpoint(folder)),
      program_(one_pass_program_for(*checkpoint_, folder, options.program)),
      environment_(options.environment),
      takes_mask_(declares(*program_, "attention_mask")),
      takes_types_(declares(*program_, "token_type_ids")) {
  environment_.checkpoint = checkpoint_.get();
  const auto offer = [&](const std::string& name, const std::string& value) {
    environment_.settings.try_emplace(name, value);
    environment_.optional_settings.insert(name);
  };
  auto& inputs = environment_.inputs;
  for (const auto& [name, tensor] : inputs) {
    if (tensor.shape().size() > 1) batch = std::max(batch, tensor.shape().front());
    if (name != "pixel_values" || tensor.shape().size() != 4) continue;
    offer("height", std::to_string(tensor.shape()[2]));
    offer("width", std::to_string(tensor.shape()[3]));
  }
  if (batch > 0) offer("most_samples", std::to_string(batch));
  add_defaults(inputs);
}

/// As in transformers, with no mask every token counts, and with no types each is of the first.
void PassModel::add_defaults(TensorsByName& inputs) const {
  const auto ids = inputs.find("input_ids");
  if (ids == inputs.end()) return;
  const Tensor zeros(DType::I64, ids->second.rows(), ids->second.cols());
  if (takes_mask_) inputs.try_emplace("attention_mask", zeros.plus(1));
  if (takes_types_) inputs.try_emplace("token_type_ids", zeros);
}

int64_t PassModel::most(std::string_view size) {
  const std::vector<Scalar>& scalars = trace().graph.scalars;
  const auto found = std::ranges::find(scalars, size, &Scalar::name);
  return found == scalars.end() ? 1 : found->max;
}

const Trace& PassModel::trace() {
  if (trace_) return *trace_;
  Environment environment = environment_;
  // Zeros of the largest shapes would be wasted.
  environment.fill = [](const std::string& /*name*/, const TensorType& type) {
    return Tensor::adopted(type.kind == Kind::Int ? DType::I64 : DType::F32, type.rows(),
                           type.cols(), nullptr);
  };
  return trace_.emplace(trace_program(*program_, environment));
}

TensorsByName PassModel::run(Engine& engine, TensorsByName inputs) {
  add_defaults(inputs);
  const Graph& graph = trace().graph;
  if (!executable_) executable_ = engine.prepare(graph);
  Bindings bindings = trace().bindings;
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Input>()) continue;
    const auto given = inputs.find(node.name);
    if (given == inputs.end()) throw Error(fmt::format("this model needs the input {}", node.name));
    const Tensor& tensor = given->second;
    const auto& input = node.as<op::Input>();
    bindings.inputs[input.slot] =
        input.storage.counts_from_zero ? tensor.plus(1).shaped(tensor.shape()) : tensor;
    for (int place = 1; place <= node.type.rank(); ++place) {
      const ScalarId size = node.type.from_end(place).scalar;
      if (size != kNone) bindings.scalars[size] = type_of(tensor).from_end(place).size;
    }
  }
  const std::vector<Tensor> values = executable_->run(bindings);
  TensorsByName results;
  for (size_t index = 0; index < values.size(); ++index) {
    const Result& result = graph.results[index];
    results[result.name] =
        values[index].shaped(graph[result.node].type.actual_shape(bindings.scalars));
  }
  return results;
}

}  // namespace logos
