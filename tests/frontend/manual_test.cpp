// The examples of docs/language.md and of examples/.
#include <doctest/doctest.h>

#include <set>
#include <sstream>

#include "frontend/reading/program.h"
#include "tests/frontend/support.h"
#include "tests/golden.h"

namespace logos::testing {
namespace {

using namespace frontend;

struct Example {
  std::string code;
  std::string output;
};

std::vector<Example> manual_examples() {
  const std::string marker = "# => ";
  std::vector<Example> examples;
  std::istringstream page(read_text(kRoot / "docs/language.md"));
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

struct UsedPhrases {
  std::set<const Phrase*> phrases;

  void add(const Expr* expr) {
    if (expr == nullptr) return;
    if (const auto* application = expr->as<Application>()) phrases.insert(application->phrase);
    for (const Expr* operand : expr->operands) add(operand);
  }

  void add(const Block& block) {
    const auto guarded = [&](const Expr* condition, const Block& body) {
      add(condition);
      add(body);
    };
    const Overloaded cases{[&](const Let& let) { add(let.value); },
                           [&](const Command& command) { add(command.phrase); },
                           [&](const While& loop) { guarded(loop.condition, loop.body); },
                           [&](const Repeat& loop) { guarded(loop.last, loop.body); },
                           [&](const If& conditional) {
                             for (const Branch& branch : conditional.branches)
                               guarded(branch.condition, branch.body);
                           },
                           [](const auto&) {}};
    for (const Statement& statement : block.statements) std::visit(cases, statement.form);
  }
};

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

TEST_CASE("the manual has an example of every phrase") {
  UsedPhrases used;
  for (const Example& example : manual_examples()) {
    const auto program = parse(example.code);
    for (const Function& function : program->modules.front().functions) used.add(function.body);
  }
  for (const Phrase& phrase : built_in_vocabulary().phrases()) {
    CHECK_MESSAGE(used.phrases.contains(&phrase), phrase.form);
  }
}

TEST_CASE("the examples run, given only the inputs that they declare") {
  for (const auto& entry : std::filesystem::directory_iterator(kRoot / "examples")) {
    if (entry.path().extension() != ".lg") continue;
    const std::string output = output_of(read_text(entry.path()), {.fill = least_input});
    CHECK(output.find("error[") == std::string::npos);
    check_golden("tests/frontend/golden/examples/" + entry.path().stem().string() + ".txt", output);
  }
}

}  // namespace
}  // namespace logos::testing
