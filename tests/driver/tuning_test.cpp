// The tuner's verdicts, under a clock that the tests control, and the file that keeps them.
#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <thread>

#include "driver/tuning/tuner.h"
#include "driver/tuning/tuning_file.h"
#include "runtime/system/files.h"
#include "tests/driver/comparison.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

using Outcome = KernelTuning::Outcome;

/// Two kernels. The second, which is the wider, is slower.
constexpr const char* kProgram = R"(## Main
Let X be a 32 by 600 tensor of Real.
Let Y be a 33 by 700 tensor of Real.
Let A be X times 2.
Let B be Y plus 1.
)";

/// Time passes only while kernels run.
class MadeUpDevice {
 public:
  /// Of a launch whose tiles have so many times fewer rows than the default's.
  std::function<double(int64_t cut)> seconds = [](int64_t) { return 1.0; };
  TuneOptions options{.budget = 1e9};
  std::vector<std::string> kept;

  /// A kernel first runs with its default.
  int64_t cut_of(const FinishedStage& done) {
    const int64_t rows = done.plan.stages[done.stage].tasks.front().schedule.tile_rows;
    return default_rows_.try_emplace(done.stage, rows).first->second / rows;
  }

  std::vector<KernelTuning> tune_program() {
    options.clock = [this] { return now_; };
    options.seconds_of = [this](const FinishedStage& done) {
      const Task& task = done.plan.stages[done.stage].tasks.front();
      const double taken = seconds(cut_of(done)) * (task.domain.cols() == 700 ? 3 : 1);
      now_ += taken;
      return taken;
    };
    options.on_tuned = [this](const KernelTuning& kernel) { kept.push_back(kernel.name); };
    CompilerOptions unfused = options_for("cpu");
    unfused.fusion.fuse = false;
    const auto program = parse_text(kProgram, "test.lg", stdlib_folder());
    return tune(Compiler(unfused, shipped_registry()), {program_workload(*program, {})}, options);
  }

 private:
  double now_ = 0;
  std::map<int, int64_t> default_rows_;
};

TEST_CASE("the tuner climbs to the fastest schedule, the costliest kernel first") {
  MadeUpDevice device;
  device.seconds = [](int64_t cut) { return cut == 4 ? 0.5 : cut == 2 ? 0.8 : 1; };
  const std::vector<KernelTuning> kernels = device.tune_program();
  CHECK(device.kept == std::vector<std::string>{"add_1", "multiply_0"});
  CHECK(kernels.at(0).share == doctest::Approx(0.75));
  for (const KernelTuning& kernel : kernels) {
    CHECK(kernel.outcome == Outcome::Faster);
    CHECK(kernel.best.front().tile_rows == kernel.usual.front().tile_rows / 4);
    CHECK(kernel.speedup == doctest::Approx(2));
  }
}

TEST_CASE("the tuner keeps the default against a candidate that is not clearly better") {
  MadeUpDevice device;
  int runs = 0;
  SUBCASE("by a hair") {
    device.seconds = [](int64_t cut) { return cut == 2 ? 0.99 : 1; };
  }
  SUBCASE("only now and then") {
    device.seconds = [&](int64_t cut) { return cut != 2 ? 1 : ++runs % 3 == 0 ? 1.1 : 0.5; };
  }
  SUBCASE("only in its first race") {
    device.seconds = [&](int64_t cut) { return cut == 2 && ++runs <= 6 ? 0.5 : 1; };
  }
  for (const KernelTuning& kernel : device.tune_program()) {
    CHECK(kernel.outcome == Outcome::DefaultIsBest);
    CHECK(kernel.best == kernel.usual);
  }
}

TEST_CASE("the tuner refuses a faster schedule whose results differ") {
  MadeUpDevice device;
  device.seconds = [](int64_t cut) { return cut == 2 ? 0.5 : 1; };
  device.options.value_of = [&](const FinishedStage& done, NodeId id) {
    Tensor value = done.read(id);
    if (device.cut_of(done) == 2)
      value.set_real(value.size() - 1, value.real_at(value.size() - 1) + 0.01);
    return value;
  };
  for (const KernelTuning& kernel : device.tune_program()) {
    CHECK(kernel.best == kernel.usual);
    CHECK(kernel.disagreed == 1);
  }
}

TEST_CASE("the tuner stops at its budget, and keeps no verdict that it has not reached") {
  MadeUpDevice device;
  device.options.budget = 10;
  std::vector<int64_t> steps;
  int64_t all = 0;
  device.options.on_progress = [&](int64_t done, int64_t total) {
    steps.push_back(done);
    all = total;
  };
  for (const KernelTuning& kernel : device.tune_program())
    CHECK(kernel.outcome == Outcome::OutOfTime);
  CHECK(device.kept.empty());
  CHECK(device.options.clock() <= 14);
  CHECK(std::ranges::is_sorted(steps));
  CHECK(std::ranges::count(steps, all) == 1);
}

TEST_CASE("a tuned schedule that the target cannot hold is dropped, and the others stay") {
  CompilerOptions options = options_for("cpu");
  options.fusion.fuse = false;
  const Graph graph = example_of(kProgram).graph;
  Compiled compiled = Compiler(options, shipped_registry()).compile(graph);
  const std::vector<std::string> ids = kernel_ids(compiled);

  std::vector<std::string> notes;
  ScheduleBook book("cpu",
                    {{ids[0], {"", {{.tile_rows = 3, .tile_cols = 64}}}},
                     {ids[1], {"", {{.tile_rows = 5, .tile_cols = 64}}}}},
                    [&](const std::string& text) { notes.push_back(text); });
  book.apply(compiled, options.fusion, [&](const FusionOptions& fusion) {
    Compiled other =
        Compiler({.target_options = options.target_options, .fusion = fusion}, shipped_registry())
            .compile(graph);
    if (other.plan.stages[1].tasks[0].schedule.tile_rows == 5) throw Error("too large");
    return other;
  });
  CHECK(compiled.origins == std::vector{ScheduleOrigin::Tuned, ScheduleOrigin::Default});
  CHECK(notes == std::vector<std::string>{"the tuned schedule of add_1 is ignored: too large"});
}

TEST_CASE("tuning files are kept apart by device and build, and writers lose nothing") {
  const ScratchFolder folder;
  const TuningFile file(folder.path(), "a device", "one");
  {
    std::vector<std::jthread> writers;
    for (int writer = 0; writer < 4; ++writer) {
      writers.emplace_back([&, writer] {
        for (int entry = 5 * writer + 1; entry <= 5 * writer + 5; ++entry)
          file.add({{short_digest(std::to_string(entry)), {"k", {{.tile_rows = entry}, {}}}}});
      });
    }
  }
  std::vector<std::string> notes;
  const NoteTaker take = [&](const std::string& text) { notes.push_back(text); };
  const TunedKernels kernels = file.read(take);
  CHECK(kernels.size() == 20);
  CHECK(kernels.at(short_digest("7")).schedules == Schedules{{.tile_rows = 7}, {}});
  CHECK(TuningFile(folder.path(), "another device", "one").read(take).empty());
  CHECK(notes.empty());
  CHECK(TuningFile(folder.path(), "a device", "two").read(take).empty());
  CHECK(notes.size() == 1);

  // Wherever the file is cut, what is left of it is right.
  const std::string whole = read_file(file.path());
  for (size_t length = 0; length < 200; ++length) {
    folder.write(file.path().filename(), whole.substr(0, length));
    for (const auto& [id, kernel] : file.read(nullptr))
      CHECK(kernel.schedules == kernels.at(id).schedules);
  }

  folder.write(file.path().filename(), whole + std::string(size_t{1} << 22U, '\n'));
  CHECK(file.read(take).empty());
  CHECK(notes.back().find("more than 4194304 bytes") != std::string::npos);
}

}  // namespace
}  // namespace logos
