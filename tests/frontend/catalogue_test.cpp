// The phrases' own meanings and examples, and the pages that are made of them. Their values are
// compared with PyTorch's in tests/python/test_phrases.py.
#include "frontend/catalogue.h"

#include <doctest/doctest.h>

#include <fstream>
#include <random>
#include <set>

#include "frontend/reading/program.h"
#include "tests/frontend/support.h"
#include "tests/golden.h"

namespace logos::testing {
namespace {

using namespace frontend;
namespace fs = std::filesystem;

const Catalogue& catalogue() {
  static const Catalogue kCatalogue(kRoot / "stdlib");
  return kCatalogue;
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

/// The tensors that the examples use, as the page declares them.
std::string declarations() {
  const std::string page = read_text(kRoot / "docs/phrases.md");
  const size_t start = page.find('\n', page.find("```logos")) + 1;
  return page.substr(start, page.find("```", start) - start);
}

/// The working folder while it lives. It has the file that `readReals` reads.
struct FolderWithData {
  fs::path before = fs::current_path();
  fs::path path =
      fs::temp_directory_path() / ("logosc-phrases-" + std::to_string(std::random_device()()));

  FolderWithData() {
    fs::create_directory(path);
    fs::current_path(path);
    std::ofstream("seven.bin") << std::string(7 * sizeof(double), '\0');
  }
  ~FolderWithData() {
    fs::current_path(before);
    fs::remove_all(path);
  }
};

Tensor ones(const std::string& /*name*/, const TensorType& type) {
  if (type.kind == Kind::Int) return Tensor(DType::I64, type.rows(), type.cols()).plus(1);
  return tensor_of(type.rows(), type.cols(), Numbers(type.items(), 1), DType::F32);
}

void check_example(const Phrase& phrase, const std::string& example) {
  INFO(phrase.form, ": ", example);
  CHECK_MESSAGE(!example.empty(), "it needs `.about(...)` or `.also(...)` where it is added");
  if (example.empty()) return;
  const std::string code = "## Main\n" + declarations() +
                           (example.ends_with('.') ? example : "Show " + example + '.') + '\n';

  MemoryCheckpoint checkpoint;
  for (const std::string name : {"up.weight", "gate.weight"}) {
    if (example.find(name) != std::string::npos)
      checkpoint.weights[name] = Tensor(DType::F32, 3, 7);
  }
  const std::string output = output_of(code, {.checkpoint = &checkpoint, .fill = ones});
  INFO(output);
  if (const size_t refusal = example.find("Refuse \""); refusal != std::string::npos) {
    const size_t start = example.find('"', refusal) + 1;
    const std::string reason = example.substr(start, example.find('"', start) - start);
    CHECK(output.substr(0, output.find('\n')).find(reason) != std::string::npos);
  } else {
    CHECK(output.find("error[") == std::string::npos);
  }

  UsedPhrases used;
  const auto program = parse(code);
  for (const Function& function : program->modules.front().functions) used.add(function.body);
  CHECK(used.phrases.contains(&phrase));
}

TEST_CASE("every built-in phrase has an example that uses it and runs") {
  const FolderWithData folder;
  for (const Catalogue::Entry* entry : catalogue().all()) {
    for (size_t index = 0; index < entry->phrases.size(); ++index) {
      const Phrase& phrase = *entry->phrases[index];
      if (phrase.function == nullptr) check_example(phrase, entry->examples[index].text);
    }
  }
}

TEST_CASE("every phrase has a subject and a meaning") {
  for (const Catalogue::Entry* entry : catalogue().all()) {
    CHECK_MESSAGE(!entry->subject.empty(), entry->form);
    CHECK_MESSAGE(!entry->meaning.empty(), entry->form);
  }
}

void check_tables(const fs::path& path, const std::string& tables) {
  const std::string marker =
      "<!-- `./dev golden` writes the rest from the phrases' definitions. -->\n\n";
  const std::string page = read_text(kRoot / path);
  REQUIRE(page.find(marker) != std::string::npos);
  check_golden(path, page.substr(0, page.find(marker)) + marker + tables);
}

TEST_CASE("the pages of phrases are up to date") {
  check_tables("docs/phrases.md", phrase_tables(catalogue().all()));
  check_tables("docs/from-numpy.md", pytorch_tables(catalogue().all()));
}

}  // namespace
}  // namespace logos::testing
