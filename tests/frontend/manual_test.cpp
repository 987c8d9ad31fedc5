// The examples of the manual's language pages, docs/english.md, docs/gradients.md and examples/.
#include <doctest/doctest.h>

#include <sstream>

#include "tests/frontend/support.h"
#include "tests/golden.h"

namespace logos::testing {
namespace {

struct Example {
  std::string code;
  std::string output;
};

std::string manual_text() {
  std::string text = read_text(kRoot / "docs/language.md") + read_text(kRoot / "docs/english.md") +
                     read_text(kRoot / "docs/gradients.md");
  for (const auto& page : std::filesystem::directory_iterator(kRoot / "docs/language")) {
    text += read_text(page.path());
  }
  return text;
}

std::vector<Example> manual_examples() {
  const std::string marker = "# => ";
  std::vector<Example> examples;
  std::istringstream page(manual_text());
  for (std::string line; std::getline(page, line);) {
    if (line != "```logos") continue;
    Example& example = examples.emplace_back();
    while (std::getline(page, line) && line != "```") {
      example.code += line + '\n';
      const size_t at = line.find(marker);
      if (at != std::string::npos) example.output += line.substr(at + marker.size()) + '\n';
    }
  }
  return examples;
}

Tensor least_input(const std::string& /*name*/, const TensorType& type) {
  const bool is_int = type.kind == Kind::Int;
  const Tensor zeros(is_int ? DType::I64 : DType::F32, type.rows(), type.cols());
  return is_int ? zeros.plus(1) : zeros;
}

TEST_CASE("the manual's examples print what it says") {
  MemoryCheckpoint checkpoint;
  checkpoint.settings["layers"] = {int64_t{2}};
  for (const char* name : {"w.0", "w.1", "mask", "vision.w"}) {
    checkpoint.weights[name] = tensor_of(1, 2, {1, 2}, DType::BF16);
  }
  for (const Example& example : manual_examples()) {
    INFO(example.code);
    const bool has_weights = example.code.find("the weight") != std::string::npos;
    const Environment environment{.checkpoint = has_weights ? &checkpoint : nullptr,
                                  .fill = least_input};
    CHECK(output_of(example.code, environment) == example.output);
    CHECK_NOTHROW(trace(example.code, environment));
  }
}

TEST_CASE("the examples run, given only the inputs that they declare") {
  for (const auto& entry : std::filesystem::directory_iterator(kRoot / "examples")) {
    // Training is too slow on the reference, so tests/python/test_training.py runs those.
    if (entry.path().extension() != ".lg" || entry.path().stem().string().starts_with("train_"))
      continue;
    const std::string output = output_of(read_text(entry.path()), {.fill = least_input});
    CHECK(output.find("error[") == std::string::npos);
    check_golden("tests/frontend/golden/examples/" + entry.path().stem().string() + ".txt", output);
  }
}

}  // namespace
}  // namespace logos::testing
