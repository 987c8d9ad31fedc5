#include "tests/frontend/support.h"

#include <fstream>
#include <sstream>

#include "ir/reference.h"

namespace logos::testing {

std::shared_ptr<const Program> parse(const std::string& code) {
  const bool has_heading = code.find("## ") != std::string::npos;
  return parse_text(has_heading ? code : "## Main\n" + code, "test.lg", kRoot / "stdlib");
}

std::string output_of(const std::string& code, Environment environment) {
  std::string output;
  environment.show = [&](const std::string& line) { output += line + '\n'; };
  environment.warn = [&](const Diagnostic& warning) { output += render(warning) + '\n'; };
  try {
    results_of(code, environment);
  } catch (const Error& error) {
    output += std::string(error.what()) + '\n';
  }
  return output;
}

std::map<std::string, Tensor> results_of(const std::string& code, const Environment& environment) {
  std::map<std::string, Tensor> results;
  for (const auto& [name, tensor] :
       run_program(*parse(code), environment, *make_reference_engine())) {
    results[name] = tensor;
  }
  return results;
}

Trace trace(const std::string& code, const Environment& environment) {
  return trace_program(*parse(code), environment);
}

Names codes_of(const std::string& code, const Environment& environment) {
  Names codes;
  try {
    results_of(code, environment);
  } catch (const Error& error) {
    for (const Diagnostic& diagnostic : error.diagnostics()) codes.push_back(diagnostic.code);
  }
  return codes;
}

Tensor tensor_of(int64_t rows, int64_t cols, const Numbers& items, DType dtype) {
  Tensor tensor(dtype, rows, cols);
  for (int64_t index = 0; index < tensor.size(); ++index) tensor.set_real(index, items.at(index));
  return tensor;
}

Numbers items_of(const Tensor& tensor) {
  Numbers items;
  for (int64_t index = 0; index < tensor.size(); ++index) items.push_back(tensor.real_at(index));
  return items;
}

std::string read_text(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int count = 0; count < times; ++count) all += text;
  return all;
}

std::optional<Tensor> MemoryCheckpoint::weight(const std::string& name) const {
  return weights.contains(name) ? std::optional(weights.at(name)) : std::nullopt;
}

std::vector<std::string> MemoryCheckpoint::weight_names() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : weights) names.push_back(name);
  return names;
}

std::optional<Setting> MemoryCheckpoint::setting(const std::string& path) const {
  return settings.contains(path) ? std::optional(settings.at(path)) : std::nullopt;
}

std::vector<std::string> MemoryCheckpoint::setting_names() const {
  std::vector<std::string> names;
  for (const auto& [name, setting] : settings) names.push_back(name);
  return names;
}

}  // namespace logos::testing
