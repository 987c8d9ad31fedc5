// The input is the entries of a tuning file. They are read, written back, and applied to a program.
#include "driver/tracing.h"
#include "driver/tuning/tuning_file.h"
#include "fuzz/support.h"
#include "runtime/system/home.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos;
  using namespace logos::fuzz;
  static const auto book = std::make_shared<ScheduleBook>("cpu", TunedKernels{}, nullptr);
  static const Compiler compiler = [] {
    CompilerOptions options;
    options.schedules = book;
    return Compiler(options);
  }();
  static const auto program = parse_file(home_folder() / "fuzz/bundle.lg", stdlib_folder());
  static const Graph graph = trace_program(*program, {}).graph;
  static const std::vector<std::string> ids = kernel_ids(compiler.compile(graph));

  const TuningFile file(folder(), "fuzzer", "0");
  save(file.path().filename().string(),
       "logosc tuning 1\ndevice fuzzer\nbuild 0\n" + std::string(text_of(data, size)));
  const TunedKernels kernels = file.read(nullptr);
  file.add({});
  require(file.read(nullptr).size() == kernels.size(), "entries survive being written");

  // No mutation would find a kernel's id, so the entries go to the program's kernels in turn.
  TunedKernels tuned;
  for (const auto& [id, kernel] : kernels) {
    if (tuned.size() < ids.size()) tuned.emplace(ids[tuned.size()], kernel);
  }
  if (tuned.empty()) return 0;
  book->replace_tuned(std::move(tuned));
  compiler.compile(graph);  // An illegal schedule must be dropped, and never be an Error.
  return 0;
}
