#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/requirements.h"
#include "cli/setup.h"
#include "driver/reports/wording.h"
#include "driver/tuning/tuner.h"
#include "driver/tuning/tuning_file.h"
#include "runtime/formats/checkpoint.h"

namespace logos::cli {
namespace {

std::vector<Workload> workloads_of(const Arguments& arguments, const Compiler& compiler) {
  if (names_model(arguments)) {
    ModelOptions options = model_options(arguments);
    Model model(find_model(arguments.subject), options);
    enforce_requirements(arguments, compiler, model);
    std::vector<Workload> workloads = model_workloads(model);

    // A greedy choice is fused into the head, which makes that another kernel.
    options.sampling = op::Sample{.temperature = 0};
    options.block = 1;
    Model greedy(find_model(arguments.subject), options);
    workloads.push_back(std::move(model_workloads(greedy).front()));
    workloads.back().name = "greedy token";
    return workloads;
  }
  const LoadedProgram loaded = load_program(arguments);
  enforce_requirements(arguments, compiler, loaded);
  return {program_workload(*loaded.program, loaded.environment)};
}

}  // namespace

void tune_command(const Arguments& arguments) {
  if (arguments.no_tuning || !arguments.schedules.empty())
    throw UsageError("tune starts from the defaults, so it takes no --schedule or --no-tuning");
  const Compiler compiler = make_compiler(arguments);
  const std::string device = describe_device(compiler.options());
  const std::filesystem::path folder = tuning_folder(arguments.target);
  if (folder.empty()) throw Error("there is nowhere to keep the results; set XDG_CACHE_HOME");
  const std::vector<Workload> workloads = workloads_of(arguments, compiler);

  const TuningFile file(folder, device);
  file.add({});  // A cache that cannot be written should not cost the whole budget.
  remark(fmt::format("Tuning for {}, for at most {:g} s", device, arguments.budget));
  const auto keep = [&](const KernelTuning& kernel) {
    file.add({{kernel.id, {kernel.name, kernel.best}}});
  };
  const std::vector<KernelTuning> kernels =
      tune(compiler, workloads, {arguments.budget, progress_bar("Tuning"), keep});
  print(to_string(kernels));

  const auto count = [&](KernelTuning::Outcome outcome) {
    return std::ranges::count(kernels, outcome, &KernelTuning::outcome);
  };
  remark(fmt::format("Found a faster schedule for {} of {}; the results are in {}",
                     count(KernelTuning::Outcome::Faster), counted(std::ssize(kernels), "kernel"),
                     file.path().string()));
  if (const int64_t left = count(KernelTuning::Outcome::OutOfTime); left != 0)
    note(fmt::format("a larger --budget would reach {}", counted(left, "more kernel")));
}

}  // namespace logos::cli
