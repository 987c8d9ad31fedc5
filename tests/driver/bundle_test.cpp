// Bundles written by the compiler and run by the runtime alone, against the reference.

#include "driver/bundling/bundle.h"

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "codegen/lanes/lower.h"
#include "codegen/ptx/target.h"
#include "codegen/simulate/simulator.h"
#include "driver/bundling/bundle_folder.h"
#include "runtime/bundle.h"
#include "runtime/bundles/plan.h"
#include "runtime/formats/tensor_file.h"
#include "runtime/system/files.h"
#include "tests/driver/comparison.h"
#include "tests/scratch_folder.h"
#include "tests/stand_ins/cuda_driver.h"

namespace logos {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;

constexpr const char* kStep = R"(## Main
Let count be a size up to 9.
Let position be an input from 1 to 12.
Let Ids be a count by 1 input tensor of Int stored as i32 counting from 0.
Let X be a count by 20 input tensor of Real with rows 24 apart.
Let Table be a random 7 by 20 tensor with seed 2.
Let W be a random 20 by 37 tensor with seed 1.
Let Cache be a 12 by 37 state tensor of Real.
Set rows from position of Cache to relu of (((rows Ids of Table) plus X) matmul W).
Output Cache matmul (transpose of W) as "Y".
)";

Trace trace_of(const std::string& text) {
  return trace_program(*parse_text(text, "step.lg", stdlib_folder()), {});
}

void build(const fs::path& folder, const std::string& target = "cpu", const std::string& arch = "",
           const std::string& text = kStep) {
  write_bundle(Compiler({target, {.arch = arch}}, shipped_registry()), trace_of(text), folder);
}

Bundle::Tensors inputs_of(int64_t count, int64_t first_id = 0) {
  Tensor ids(DType::I64, count, 1);
  Tensor x(DType::F64, count, 20);
  for (int64_t row = 0; row < count; ++row) ids.set_int(row, first_id + row % 7);
  for (int64_t item = 0; item < x.size(); ++item) x.set_real(item, (item % 13 - 6) / 8.0);
  return {{"Ids", ids}, {"X", x}};
}

/// Two steps, so that the second sees the first one's state.
void check_steps(Bundle& bundle) {
  Example example{trace_of(kStep).graph, {}};
  std::vector<Results> found;
  for (const auto& [count, position] : {std::pair<int64_t, int64_t>{9, 1}, {3, 10}}) {
    const Bundle::Tensors inputs = inputs_of(count);
    example.runs.push_back({{count, position}, {inputs.at("Ids").plus(1), inputs.at("X")}});
    found.push_back({bundle.run(inputs, {{"position", position}}).at("Y")});
  }
  CHECK(judge(example, found, reference_results(example)).description == "");
}

void edit(const fs::path& file, const std::string& from, const std::string& to) {
  std::string text = read_file(file);
  REQUIRE(text.find(from) != std::string::npos);
  write_file(file, {text.replace(text.find(from), from.size(), to)});
}

/// Gives an edited plan its checksum, so that the checks after that one are reached.
void reseal(const fs::path& plan) {
  const std::string text = read_file(plan);
  write_file(plan, {sealed_plan(text.substr(0, text.rfind(',')) + "}")});
}

std::string refusal(const fs::path& folder) {
  try {
    const Bundle bundle(folder, {.threads = 1, .cuda_driver = LOGOS_STAND_IN_DRIVER});
  } catch (const Error& error) {
    return error.message();
  }
  return "it opens";
}

TEST_CASE("a cpu bundle runs, keeps its state, and checks what it is given") {
  const ScratchFolder folder;
  build(folder.path());
  Bundle bundle(folder.path(), {.threads = 2});
  check_steps(bundle);
  bundle.reset_state();
  check_steps(bundle);

  const Bundle::Scalars first{{"position", 1}};
  CHECK_THROWS_WITH(bundle.run(inputs_of(3)),
                    Contains("no value is given for the scalar position"));
  CHECK_THROWS_WITH(bundle.run(inputs_of(10), first), Contains("count must be from 1 to 9"));
  CHECK_THROWS_WITH(bundle.run(inputs_of(4), {{"position", 10}}), Contains("has rows 1 to 12"));
  CHECK_THROWS_WITH(bundle.run(inputs_of(2, 6), first), Contains("2 of Ids must be from 0 to 6"));
  CHECK_THROWS_WITH(bundle.run(inputs_of(2, -1), first), Contains("1 of Ids must be from 0 to 6"));
  CHECK_THROWS_WITH(bundle.run({{"x", Tensor()}}, first), Contains("no input 'x'; it has Ids, X"));
  CHECK_THROWS_WITH(bundle.run({{"X", Tensor(DType::F32, 2, 21)}}, first),
                    Contains("X must be 2 by 20 of Real"));

  // Built again in the same place, while the first is open.
  build(
      folder.path(), "cpu", "",
      "## Main\nLet B be a 1 by 3 tensor of Real.\nSet item 2 of B to 7.5.\nLet Y be B plus B.\n");
  CHECK(Bundle(folder.path()).run().at("Y").real_at(1) == 15);
  bundle.reset_state();
  check_steps(bundle);
}

TEST_CASE("a bundle's writes wrap around a ring") {
  const ScratchFolder folder;
  build(folder.path(), "cpu", "", R"(## Main
Let position be an input from 1 to 100.
Let X be a 3 by 1 input tensor of Real.
Let Ring be a 5 by 1 state tensor of Real.
Set rows from position of the ring Ring to X.
Output Ring * 2 as "Y".
)");
  Tensor x(DType::F32, 3, 1);
  for (int64_t row = 0; row < 3; ++row) x.set_real(row, static_cast<double>(row + 1));
  const Tensor y = Bundle(folder.path()).run({{"X", x}}, {{"position", 94}}).at("Y");
  for (int64_t row = 0; const double expected : {6, 0, 0, 2, 4})
    CHECK(y.real_at(row++) == expected);
}

constexpr const char* kAxes = R"(## Main
Let B be a size up to 3.
Let T be a size up to 5.
Let W be a size up to 21.
Let Rate be a Real input.
Let X be a B by T by 2 by W input tensor of Real.
Let Bias be a W input tensor of Real.
Let Y be X * Rate + Bias.
Output Y.
Output the sum of Y as "Total".
)";

Tensor counting(const std::vector<int64_t>& shape) {
  int64_t items = 1;
  for (const int64_t length : shape) items *= length;
  Tensor tensor(DType::F32, 1, items);
  for (int64_t item = 0; item < items; ++item) tensor.set_real(item, item % 13 + 1);
  return tensor.shaped(shape);
}

TEST_CASE("a bundle takes and gives any rank, and infers each size") {
  const ScratchFolder folder;
  build(folder.path(), "cpu", "", kAxes);
  Bundle bundle(folder.path(), {.threads = 2});
  Tensor two(DType::F32, 1, 1);
  two.set_real(0, 2);
  // The largest comes first, so that a later run would see what it left behind.
  for (const std::vector<int64_t>& shape :
       {std::vector<int64_t>{3, 5, 2, 21}, {2, 3, 2, 7}, {1, 1, 2, 1}, {3, 1, 2, 17}}) {
    const Tensor x = counting(shape);
    const Tensor bias = counting({shape.back()});
    const Bundle::Tensors results = bundle.run({{"X", x}, {"Bias", bias}, {"Rate", two}});
    REQUIRE(results.at("Y").shape() == shape);
    double total = 0;
    for (int64_t item = 0; item < x.size(); ++item) {
      const double expected = 2 * x.real_at(item) + bias.real_at(item % shape.back());
      REQUIRE(results.at("Y").real_at(item) == expected);
      total += expected;
    }
    CHECK(results.at("Total").shape().empty());
    CHECK(results.at("Total").real_at(0) == total);
  }

  const Tensor x = counting({2, 3, 2, 7});
  CHECK_THROWS_WITH(bundle.run({{"X", counting({12, 7})}}), Contains("X must have 4 axes"));
  CHECK_THROWS_WITH(bundle.run({{"X", counting({2, 3, 2, 22})}}),
                    Contains("W must be from 1 to 21"));
  CHECK_THROWS_WITH(bundle.run({{"X", x}}, {{"B", 3}, {"T", 2}}),
                    Contains("X must be 3 by 2 by 2 by 7"));
  CHECK_THROWS_WITH(bundle.run({{"X", x}, {"Bias", counting({8})}}), Contains("Bias must be 7 of"));
  CHECK_THROWS_WITH(bundle.run({{"X", x}, {"Rate", counting({2})}}),
                    Contains("Rate must be one number"));
  CHECK_THROWS_WITH(bundle.run({{"Bias", counting({8})}}),
                    Contains("no value is given for the scalar B"));
}

TEST_CASE("a shape that does not fit its buffer is refused") {
  const ScratchFolder folder;
  const fs::path plan = folder.path() / "plan.json";
  build(folder.path(), "cpu", "", kAxes);
  const std::string whole = read_file(plan);
  for (const auto& [from, to] :
       std::initializer_list<std::pair<std::string, std::string>>{{"\"max\": 5", "\"max\": 6"},
                                                                  {"\"min\": 1", "\"min\": -1"},
                                                                  {"\"size\": 3", "\"size\": 4"},
                                                                  {"\"size\": 21", "\"size\": 22"},
                                                                  {"\"shape\"", "\"form\""}}) {
    write_file(plan, {whole});
    edit(plan, from, to);
    reseal(plan);
    CHECK_MESSAGE(refusal(folder.path()) == Contains("shape"), to);
  }
}

TEST_CASE("starting values are not laid out for other sizes") {
  const ScratchFolder folder;
  const Environment environment{.inputs = {{"X", counting({2, 3, 2, 7})}}};
  write_bundle(Compiler({"cpu"}, shipped_registry()),
               trace_program(*parse_text(kAxes, "axes.lg", stdlib_folder()), environment),
               folder.path());
  CHECK_THROWS_WITH(Bundle(folder.path()).run({}, {{"B", 2}, {"T", 4}, {"W", 7}}),
                    Contains("X must be given"));
}

TEST_CASE("a ptx bundle runs on a stand-in card, and one for another card is refused") {
  const ScratchFolder folder;
  build(folder.path(), "ptx");
  const Compiled compiled = Compiler({"ptx"}, shipped_registry()).compile(trace_of(kStep).graph);
  const std::vector<lanes::Program> programs =
      lanes::lower(compiled.module.kernels, ptx::hardware({}));
  simulate::Simulator simulator(false);
  simulator.load(ptx::optimized_module(programs, {}), programs);

  StandInCard& driver = fresh_card(LOGOS_STAND_IN_DRIVER);
  driver.execute = [&](const StandInCard::Launch& launch) {
    const auto program = std::ranges::find(programs, launch.kernel, &lanes::Program::name);
    CHECK(launch.threads == program->threads);
    const auto arguments = launch.parameters.begin() + program->buffer_count;
    Call call{static_cast<KernelHandle>(program - programs.begin()),
              {},
              {arguments, launch.parameters.end()},
              launch.blocks};
    std::map<uint64_t, Memory> memory;
    for (auto address = launch.parameters.begin(); address != arguments; ++address) {
      memory[*address] = {{std::shared_ptr<void>(), std::bit_cast<std::byte*>(*address)},
                          static_cast<int64_t>(driver.allocations.at(*address).bytes)};
      call.buffers.push_back(&memory[*address]);
    }
    simulator.run({&call, 1});
  };
  {
    Bundle bundle(folder.path(), {.cuda_driver = LOGOS_STAND_IN_DRIVER});
    check_steps(bundle);
    CHECK(driver.captures == 1);
    bundle.reset_state();
    check_steps(bundle);
    CHECK(driver.changed_nodes > 0);
  }
  CHECK(driver.allocations.empty());

  build(folder.path(), "ptx", "sm_90a", R"(## Main
Let X be a 1 by 512 input tensor of Real.
Let W be a random 512 by 512 tensor.
Output (X matmul W) matmul W as "Y".
)");
  driver.execute = nullptr;
  Bundle(folder.path(), {.cuda_driver = LOGOS_STAND_IN_DRIVER}).run();
  CHECK(driver.launches.back().may_start_early);
  driver.capability = 89;
  CHECK(refusal(folder.path()) ==
        Contains("kernels.ptx: is for sm_90a alone, and this GPU is sm_89"));
}

TEST_CASE_FIXTURE(ScratchFolder, "a model's two plans share their state") {
  write("config.json", "{}");
  write_safetensors(path() / "model.safetensors", {});
  Model model(path(), {.program = write("sums.lg", R"(## Main
Let count be a size up to the setting "block".
Let position be an input from 1 to 4.
Let Tokens be a count by 1 input tensor of Int.
Let Seen be a 4 by 1 state tensor of Real.
Set rows from position of Seen to rows Tokens of the tensor [[1], [10], [100]].
Output (the tensor [[1, 1, 1, 1]]) matmul Seen as "Logits".
)"),
                       .block = 3});
  write_bundle(Compiler({}, shipped_registry()), model, path() / "bundle");
  Bundle bundle(path() / "bundle", {.threads = 1});
  const Bundle::Tensors twos{{"Tokens", Tensor(DType::I64, 3, 1).plus(2)}};
  const Bundle::Tensors three{{"Tokens", Tensor(DType::I64, 1, 1).plus(3)}};
  CHECK(bundle.run_many_rows(twos, {{"position", 1}}).at("Logits").real_at(0) == 30);
  CHECK(bundle.run(three, {{"position", 4}}).at("Logits").real_at(0) == 130);
}

std::map<fs::path, std::string> files_in(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    files[entry.path()] = entry.is_directory() ? "" : read_file(entry.path());
  }
  return files;
}

/// Replaces a bundle in a process that has room for its plan alone. Gives that one's status.
int replace_with_no_room(const fs::path& folder, void (*when_full)(int)) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit small{16, 16};
    setrlimit(RLIMIT_FSIZE, &small);
    std::signal(SIGXFSZ, when_full);
    try {
      BundleFolder(folder).replace({{"plan.json", {"{}"}}, {"z.bin", {std::string(99, 'x')}}});
    } catch (const Error&) {
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE_FIXTURE(ScratchFolder, "a build that is cut short loses nothing") {
  build(path(), "msl");
  write("notes.txt", "mine");
  const auto before = files_in(path());
  const auto check_next_build = [&] {
    build(path(), "msl");
    CHECK(files_in(path()) == before);
  };

  int status = replace_with_no_room(path(), SIG_IGN);
  CHECK(WEXITSTATUS(status) == 1);
  CHECK(files_in(path()) == before);

  status = replace_with_no_room(path(), [](int) { std::raise(SIGKILL); });
  CHECK(WTERMSIG(status) == SIGKILL);
  CHECK(std::ranges::includes(files_in(path()), before));
  check_next_build();

  // As a kill between two renamings leaves it.
  fs::create_directory(path() / ".logosc-ready");
  for (const char* name : {"plan.json", "kernels.metal"}) {
    fs::rename(path() / name, path() / ".logosc-ready" / name);
  }
  check_next_build();

  // An edit that is made after such a kill stays too.
  fs::create_directory(path() / ".logosc-ready");
  fs::copy(path() / "plan.json", path() / ".logosc-ready/.old-plan");
  for (const char* name : {"plan.json", "kernels.metal"}) {
    fs::rename(path() / name, path() / ".logosc-ready" / name);
  }
  write("kernels.metal", "edited");
  CHECK_THROWS_WITH(build(path(), "msl"), Contains("kernels.metal: is in the way"));
  fs::remove(path() / "kernels.metal");
  check_next_build();
}

TEST_CASE_FIXTURE(ScratchFolder, "a build replaces no file that a build did not write") {
  for (const std::string name : {"plan.json", "constants.bin", "kernels.metal"}) {
    const fs::path folder = write("with " + name + '/' + name, "mine").parent_path();
    const auto before = files_in(folder);
    CHECK_THROWS_WITH(build(folder, "msl"), Contains((name + ": is in the way").c_str()));
    CHECK(files_in(folder) == before);
  }
  build(path(), "msl");
  write("launcher.c", "mine");
  CHECK_THROWS_WITH(build(path(), "ptx"), Contains("launcher.c: is in the way"));
  fs::remove(path() / "launcher.c");
  build(path(), "ptx");
  CHECK_NOTHROW(build(path(), "msl"));
}

TEST_CASE_FIXTURE(ScratchFolder, "a build replaces no edit, and trusts no damaged plan") {
  const std::string other = "## Main\nLet X be a 1 by 2 tensor of Real.\nLet Y be X plus X.\n";
  const auto check_refused = [&](const char* reason) {
    const auto before = files_in(path());
    CHECK_THROWS_WITH(build(path(), "ptx", "", other), Contains(reason));
    CHECK(files_in(path()) == before);
  };
  build(path(), "ptx");
  const std::string launcher = read_file(path() / "launcher.c");
  write("launcher.c", launcher + "/* mine */");
  check_refused("launcher.c: is in the way, and it has changed");

  // The edit is remembered across a build for a target that has no such file.
  build(path(), "msl");
  check_refused("launcher.c: is in the way, and it has changed");
  write("launcher.c", launcher);
  build(path(), "ptx");

  edit(path() / "plan.json", "\"launches\"", "launches");
  check_refused("kernels.ptx: is in the way, and no sound plan.json");
  CHECK_THROWS_WITH(build(path(), "ptx"), Contains("plan.json: is in the way"));
  fs::remove(path() / "plan.json");
  CHECK_NOTHROW(build(path(), "ptx"));
}

#if defined(__x86_64__) && defined(__linux__)
// These are the files that the runtime reads of two bundles that a release wrote, with
// `--arch x86-64-v3`. They stand for users' bundles, so they are never built again.
TEST_CASE("released bundles of both versions still run") {
  const fs::path folder = fs::path(LOGOS_SOURCE_DIR) / "tests/driver/released_bundles";
  Tensor x(DType::F32, 1, 2);
  x.set_real(0, 1);
  x.set_real(1, 2);
  // X times [[1, 2], [3, 4]], and the row of [[1, 2], [7, 10]] that Ids names, counting from 0.
  for (const Tensor& y :
       {Bundle(folder / "version_1").run({{"X", x}}).at("Y"),
        Bundle(folder / "version_2").run({{"Ids", Tensor(DType::I64, 1, 1).plus(1)}}).at("Y")}) {
    CHECK(y.real_at(0) == 7);
    CHECK(y.real_at(1) == 10);
  }
}
#endif

// This one is for `ptx`, whose code is text, so it runs on any processor. It is never built again.
TEST_CASE("a stored bundle of version 3 still runs") {
  fresh_card(LOGOS_STAND_IN_DRIVER).runs_text = true;
  Bundle bundle(fs::path(LOGOS_SOURCE_DIR) / "tests/driver/released_bundles/version_3",
                {.cuda_driver = LOGOS_STAND_IN_DRIVER});
  Tensor x(DType::F32, 4, 2);
  for (int index = 0; index < 8; ++index) x.set_real(index, index);
  // X is `count` by 2 by 2, and Y is X times [[1, 2], [3, 4]].
  const Tensor y = bundle.run({{"X", x.shaped({2, 2, 2})}}).at("Y");
  REQUIRE(y.shape() == std::vector<int64_t>{2, 2, 2});
  for (int64_t row = 0; row < 4; ++row) {
    CHECK(y.real_at(2 * row) == x.real_at(2 * row) + 3 * x.real_at(2 * row + 1));
    CHECK(y.real_at(2 * row + 1) == 2 * x.real_at(2 * row) + 4 * x.real_at(2 * row + 1));
  }
}

TEST_CASE("a bundle for other hardware is refused") {
  const ScratchFolder folder;
  build(folder.path(), "msl");
  CHECK(refusal(folder.path()) == Contains("plan.json: is for the target 'msl'"));
#ifdef __x86_64__
  build(folder.path(), "cpu", "neon");
  CHECK(refusal(folder.path()) == Contains("plan.json: is for another family"));
  build(folder.path(), "cpu", "x86-64-v4");
  const char* expected = __builtin_cpu_supports("avx512bw") ? "it opens" : "with x86-64-v4, which";
  CHECK(refusal(folder.path()) == Contains(expected));
#endif
}

TEST_CASE("a broken bundle is refused, with the file named") {
  const ScratchFolder folder;
  const fs::path plan = folder.path() / "plan.json";
  build(folder.path());
  const auto after_edit = [&](const std::string& from, const std::string& to,
                              bool is_sealed = false) {
    const std::string whole = read_file(plan);
    edit(plan, from, to);
    if (is_sealed) reseal(plan);
    std::string message = refusal(folder.path());
    write_file(plan, {whole});
    return message;
  };
  for (const std::string name : {"plan.json", "liblogos.so", "constants.bin"}) {
    const std::string whole = read_file(folder.path() / name);
    // The last constant is padded to 256 bytes.
    for (const size_t length : {size_t{0}, size_t{70}, whole.size() / 2, whole.size() - 256}) {
      write_file(folder.path() / name, {whole.substr(0, length)});
      CHECK(refusal(folder.path()) == Contains((name + ": ").c_str()));
    }
    write_file(folder.path() / name, {whole});
  }

  CHECK(after_edit("{\n", "\xEF\xBB\xBF{\r\n\t") == "it opens");
  CHECK(after_edit("\"version\": 2", "\"version\": 4") == Contains("plan.json: is of version 4"));
  CHECK(after_edit("\"max\": 12", "\"max\": 13") == Contains("plan.json: has changed"));
  CHECK(after_edit("\"checksum\"", "\"other\"") == Contains("plan.json: checksum must be"));

  CHECK(after_edit("\"max\": 12", "\"max\": 11", true) == "it opens");
  for (const auto& [from, to] : std::initializer_list<std::pair<std::string, std::string>>{
           {"\"max\": 9", "\"max\": 10"},
           {"\"bytes\": 36", "\"bytes\": 32"},
           {"\"rows\": 9", "\"rows\": 4611686018427387913"},
           {"\"row_stride\": 24", "\"row_stride\": 18446744073709551615"},
           {"\"divisor\": 1", "\"divisor\": 0"},
           {"\"dtype\": \"f32\"", "\"dtype\": \"f8\""},
           {"\"role\": \"input\"", "\"role\": \"temporary\""},
           {"\"scalar\": \"count\"", "\"scalar\": \"other\""},
           {"\"buffer\": ", "\"buffer\": 9"},
           {"\"kernel\": \"", "\"kernel\": \"no_"},
           {"\"launches\"", "\"lunches\""}}) {
    CHECK_MESSAGE(after_edit(from, to, true) == Contains("plan.json: "), to);
  }
  CHECK(after_edit("\"symbol\": \"", "\"symbol\": \"x", true) ==
        Contains("liblogos.so: has no kernel"));
}

}  // namespace
}  // namespace logos
