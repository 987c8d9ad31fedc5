// What the whole pipeline promises, beyond each class's own tests.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "driver/reports/explanation.h"
#include "fusion/schedule/schedule.h"
#include "runtime/system/files.h"
#include "tests/driver/comparison.h"
#include "tests/driver/program_generator.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

std::string project_file(const std::string& path) {
  return read_file(std::filesystem::path(LOGOS_SOURCE_DIR) / path);
}

std::set<std::string> kernels_of(const tile::Module& module) {
  std::set<std::string> keys;
  for (const tile::Kernel& kernel : module.kernels) keys.insert(structural_key(kernel));
  return keys;
}

/// The launches that the example takes, once its values are known to be right.
size_t launches_for(const Example& example, const CompilerOptions& options) {
  const Compiler compiler(options);
  CHECK(Comparison(options, compiler.registry()).compare(example).description == "");
  return compiler.compile(example.graph).module.launches.size();
}

/// The text between the fences of the page's nth LOGOS listing.
std::string listing(const std::string& page, int number) {
  const std::string fence = "```logos\n";
  size_t start = 0;
  for (int passed = 0; passed < number; ++passed) start = page.find(fence, start) + fence.size();
  return page.substr(start, page.find("```", start) - start);
}

bool have_same_bits(const Results& a, const Results& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.byte_size() == y.byte_size() && std::memcmp(x.bytes(), y.bytes(), x.byte_size()) == 0;
  });
}

TEST_CASE("deleting a class's file, or disabling the class, removes its fusion and no more") {
  const Example example = example_of(project_file("fusion/classes/gemm_scale.lg"));
  CompilerOptions options = options_for("cpu");
  CHECK(launches_for(example, options) == 1);

  options.fusion.disabled = {"gemm_scale", "general_epilogue", "general_reader"};
  CHECK(launches_for(example, options) == 2);

  const ScratchFolder copy;
  std::filesystem::copy(classes_folder(), copy.path());
  for (const char* file : {"gemm_scale.lg", "general_epilogue.lg", "general_reader.lg"})
    REQUIRE(std::filesystem::remove(copy.path() / file));
  options = options_for("cpu");
  options.class_folders = {copy.path()};
  CHECK(launches_for(example, options) == 2);
}

TEST_CASE("every candidate schedule gives the reference's values") {
  const Example example = example_of(R"(## Main
Let X be a 3 by 19 by 70 tensor of Real.
Let W be a 70 by 37 tensor of Real.
Let Product be gelu of (X matmul W).
Let Centred be X - the row means of X.
Let Turned be X with its axes in the order 3, 1, 2.
Let Columns be the sum of X over axis 2.
)");
  const std::vector<Results> expected = reference_results(example);
  size_t most = 1;
  for (size_t which = 0; which < most; ++which) {
    CompilerOptions options = options_for("cpu");
    options.fusion.choose = [&](const Graph& graph, const Task& task, const Limits& limits) {
      const Schedule usual = default_schedule(graph, task, limits);
      std::vector<Schedule> candidates = schedules_near(usual, graph, task, limits);
      candidates.insert(candidates.begin(), usual);
      most = std::max(most, candidates.size());
      return candidates[which % candidates.size()];
    };
    const Finding finding = Comparison(options).compare(example, expected);
    CHECK_MESSAGE(finding.kind == Finding::Kind::Agrees, finding.description);
  }
  CHECK(most > 3);
}

TEST_CASE("with no class at all, nothing fuses") {
  const Example example = example_of(project_file("bench/deep_model.lg"));
  CompilerOptions options = options_for("cpu");
  options.class_folders.clear();
  CHECK(launches_for(example, options) == make_subject(example.graph).ops.size());
}

TEST_CASE("the manual's own class, added as one file, fires on the manual's program") {
  const std::string page = project_file("docs/classes.md");
  const Example example = example_of(listing(page, 2));
  CompilerOptions options = options_for("cpu");
  CHECK(launches_for(example, options) == 2);

  const ScratchFolder folder;
  folder.write("two_softmaxes.lg", listing(page, 1));
  options.class_folders.push_back(folder.path());
  CHECK(launches_for(example, options) == 1);
  CHECK(class_fires(Compiler(options).compile(example.graph).plan, "two_softmaxes"));
}

TEST_CASE("a decode loop written in LOGOS compiles its kernels once") {
  const auto program = parse_text(project_file("examples/decode_loop.lg"), "loop.lg", {});
  Compiler compiler(options_for("cpu"), shipped_registry());
  std::vector<std::set<std::string>> steps;
  compiler.on_compiled = [&](const Compiled& step) { steps.push_back(kernels_of(step.module)); };
  run_program(*program, {.show = [](const std::string&) {}}, *compiler.make_engine());
  REQUIRE(steps.size() >= 10);
  for (const std::set<std::string>& kernels : steps) {
    CHECK(std::ranges::includes(steps[0], kernels));
  }
}

TEST_CASE("640 layers take the same kernels as 64, and five launches each") {
  const auto program = parse_text(project_file("bench/deep_model.lg"), "deep.lg", {});
  const Compiler compiler(options_for("cpu"), shipped_registry());
  const auto compile = [&](const std::string& layers) {
    return compiler.compile(trace_program(*program, {.settings = {{"layers", layers}}}).graph)
        .module;
  };
  const tile::Module deep = compile("640");
  CHECK(kernels_of(deep) == kernels_of(compile("64")));
  CHECK(deep.kernels.size() <= 5);
  CHECK(deep.launches.size() == 5 * 640);
}

#ifdef __x86_64__
TEST_CASE("CPU kernels are right with 4 lanes, and compile for 16") {
  CompilerOptions options = options_for("cpu");
  options.target_options.arch = "x86-64-v2";
  Comparison narrow(options);
  options.target_options.arch = "x86-64-v4";
  const Compiler wide(options, shipped_registry());
  for (uint64_t seed = 100; seed < 112; ++seed) {
    INFO("--arch=x86-64-v2 --seed=", seed);
    const Example example = example_of(text_of(random_program(seed)));
    CHECK(narrow.compare(example).description == "");
    if (seed % 4 == 0) CHECK(!wide.emit(wide.compile(example.graph)).files.empty());
  }
}
#endif

TEST_CASE("results have the same bits on every run, even with more threads than cores") {
  const Example example = example_of(R"(## Main
Let X be a 100 by 96 tensor.
Let W be a 96 by 192 tensor.
Let Keys be a 100 by 48 state tensor.
Let Query be (l2norm of X) matmul W.
Set rows from 1 of Keys to the first 8 of every 32 of Query.
Let Mixed be causal attention of Query over Keys and Keys with 24 heads 6 groups from 1.
Let Logits be softmax of (Mixed projected by W).
Show Logits.
Let choice be argmax of Logits.
)");
  CompilerOptions options = options_for("cpu");
  options.target_options.threads = 4 * static_cast<int>(std::thread::hardware_concurrency()) + 1;
  CHECK(Comparison(options).compare(example).description == "");

  const Compiler compiler(options, shipped_registry());
  const Results first = run_all(*compiler.make_engine(), example)[0];
  const std::unique_ptr<Engine> engine = compiler.make_engine();
  for (int run = 0; run < 10; ++run) CHECK(have_same_bits(run_all(*engine, example)[0], first));
}

}  // namespace
}  // namespace logos
