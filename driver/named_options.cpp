#include "driver/named_options.h"

#include "codegen/kernel_cache.h"
#include "driver/tuning/tuning_file.h"
#include "ir/formats.h"

namespace logos {
namespace {

Launching launching_of(const std::string& name) {
  if (name == "plain") return Launching::Plain;
  return name == "megakernel" ? Launching::Megakernel : Launching::Graph;
}

/// Null if there is nothing to put in it, so that compiling costs no more than before.
std::shared_ptr<ScheduleBook> schedule_book(const NamedOptions& named,
                                            const CompilerOptions& options) {
  TunedKernels tuned = named.tuning ? tuned_kernels_for(options, named.on_note) : TunedKernels{};
  if (tuned.empty() && named.schedules.empty()) return nullptr;
  const auto book = std::make_shared<ScheduleBook>(options.target, std::move(tuned), named.on_note);
  for (const std::string& word : named.schedules) book->give(word);
  return book;
}

/// Each target knows its own architectures, and refuses any other.
void check_arch(const CompilerOptions& options) {
  if (options.target == "reference") throw Error("--arch needs --target cpu, ptx or spyre");
  find_target(options.target).limits(options.target_options);
}

}  // namespace

CompilerOptions compiler_options(const NamedOptions& named) {
  CompilerOptions options{.target = named.target,
                          .target_options = {.threads = named.threads,
                                             .simulate = named.simulate,
                                             .reverse_threads = named.reverse_threads,
                                             .arch = named.arch,
                                             .launching = launching_of(named.launch),
                                             .cache_in_host = named.cache_in == "host",
                                             .may_flush_subnormals = named.fast},
                          .fusion = {named.fuse, {named.disabled.begin(), named.disabled.end()}}};
  if (!named.arch.empty()) check_arch(options);
  options.class_folders.insert(options.class_folders.end(), named.class_folders.begin(),
                               named.class_folders.end());
  if (const std::filesystem::path cache = user_cache_folder();
      named.kernel_cache && !cache.empty()) {
    options.target_options.kernel_cache = cache / "kernels";
  }
  options.schedules = schedule_book(named, options);
  return options;
}

Numerics numerics_of(const NamedOptions& named) {
  return {narrow_format(named.weights), narrow_format(named.activations),
          narrow_format(named.cache), named.fast,
          named.fast ? matched_formats(named.target, {.arch = named.arch}) : std::vector<DType>{}};
}

}  // namespace logos
