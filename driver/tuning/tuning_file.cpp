#include "driver/tuning/tuning_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <sstream>

#include "codegen/cpu/processor.h"
#include "codegen/kernel_cache.h"
#include "driver/reports/wording.h"
#include "runtime/devices/cuda.h"
#include "runtime/devices/metal.h"
#include "runtime/system/files.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr size_t kIdLength = 16;

/// Every command that compiles reads the file. This is room for about 60,000 kernels.
constexpr size_t kMostBytes = size_t{1} << 22U;

/// Another build may still be in use, so its file is left for this long.
constexpr std::chrono::days kLongestUnused{30};

/// LLVM's name covers processors whose caches differ severalfold. Empty where Linux gives none.
std::string processor_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  }
  return "";
}

std::string describe_processor(const TargetOptions& options) {
  const cpu::Processor processor = cpu::find_processor(options.arch);
  if (!processor.runs_here) throw Error("this machine cannot run code for " + options.arch);
  const std::string model = processor_model();
  const bool is_native = options.arch.empty() || options.arch == "native";
  return fmt::format("{} ({}), {}", model.empty() ? processor.triple : model,
                     is_native ? processor.name : options.arch,
                     counted(find_target("cpu").limits(options).workers, "thread"));
}

/// "ID SCHEDULES NAME". The name comes last, so that a line which was cut short lacks it.
std::optional<std::pair<std::string, TunedKernel>> entry_in(const std::string& line) {
  std::istringstream words(line);
  std::string id;
  std::string tasks;
  TunedKernel kernel;
  if (!(words >> id >> tasks >> kernel.name) || !words.eof() || id.size() != kIdLength)
    return std::nullopt;
  try {
    std::istringstream list(tasks);
    for (std::string sizes; std::getline(list, sizes, ';');)
      kernel.schedules.push_back(with_sizes({}, sizes));
  } catch (const Error&) {
    return std::nullopt;
  }
  if (spell(kernel.schedules) != tasks) return std::nullopt;
  return std::pair(id, kernel);
}

}  // namespace

std::string describe_device(const CompilerOptions& options) {
  const TargetOptions& asked = options.target_options;
  if (options.target == "reference") throw Error("the reference has no kernels to tune");
  if (asked.simulate) throw Error("a simulator's times say nothing about the device's");
  if (options.target == "cpu") return describe_processor(asked);
  if (options.target == "msl") return open_metal()->name();
  if (options.target == "ptx") {
    const std::shared_ptr<CudaCard> card = open_cuda();
    const char* own = card->capability() == 90 ? "sm_90a" : "sm_80";
    return fmt::format("{} ({})", card->name(), asked.arch.empty() ? own : asked.arch);
  }
  throw Error(
      fmt::format("logosc has no driver for a {} device to time kernels on", options.target));
}

fs::path tuning_folder(const std::string& target) {
  const fs::path cache = user_cache_folder();
  return cache.empty() ? cache : cache / "tuning" / target;
}

TuningFile::TuningFile(const fs::path& folder, std::string device, std::string build)
    : device_(std::move(device)),
      build_(std::move(build)),
      path_(folder / fmt::format("{}-{}.txt", short_digest(device_), build_)) {}

std::string TuningFile::heading() const {
  return fmt::format("logosc tuning {}\ndevice {}\nbuild {}\n", kVersion, device_, build_);
}

std::vector<fs::path> TuningFile::other_builds() const {
  std::vector<fs::path> files;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(path_.parent_path(), unreadable)) {
    const fs::path& file = entry.path();
    if (file != path_ && file.extension() == ".txt" &&
        file.filename().string().starts_with(short_digest(device_))) {
      files.push_back(file);
    }
  }
  return files;
}

TunedKernels TuningFile::read(const NoteTaker& on_note) const {
  const auto ignore = [&](const fs::path& file, std::string_view why) {
    if (on_note) on_note(fmt::format("{} {}; run `logosc tune`, or delete it", file.string(), why));
    return TunedKernels{};
  };
  if (std::error_code unreachable; !fs::exists(path_, unreachable)) {
    const std::vector<fs::path> others = other_builds();
    if (others.empty()) return {};
    return ignore(others.front(), "is ignored, since another build of logosc tuned it");
  }
  std::string text;
  try {
    text = read_file(path_, kMostBytes);
  } catch (const Error&) {
    return ignore(path_, fmt::format("cannot be read, or has more than {} bytes", kMostBytes));
  }
  if (!text.starts_with(heading())) {
    return ignore(path_, "is ignored, since it is damaged or has another format, device or build");
  }

  TunedKernels kernels;
  int64_t damaged = 0;
  std::istringstream lines(text.substr(heading().size()));
  for (std::string line; std::getline(lines, line);) {
    if (const auto entry = entry_in(line)) {
      kernels.insert(*entry);
    } else {
      ++damaged;
    }
  }
  if (damaged != 0)
    ignore(path_, fmt::format("has {} to ignore", counted(damaged, "damaged line")));
  return kernels;
}

void TuningFile::add(const TunedKernels& kernels) const {
  std::error_code error;
  fs::create_directories(path_.parent_path(), error);
  if (error) throw file_error(path_.parent_path(), error.message());

  const FileLock lock(path_.parent_path() / "lock");
  TunedKernels all = kernels;
  all.merge(read(nullptr));
  std::string text = heading();
  for (const auto& [id, kernel] : all)
    text += fmt::format("{} {} {}\n", id, spell(kernel.schedules), kernel.name);
  if (text.size() > kMostBytes) {
    throw file_error(path_, fmt::format("would have more than {} bytes; delete it", kMostBytes));
  }
  write_file(path_, {text});

  for (const fs::path& file : other_builds()) {
    const fs::file_time_type written = fs::last_write_time(file, error);
    if (!error && fs::file_time_type::clock::now() - written > kLongestUnused)
      fs::remove(file, error);
  }
}

TunedKernels tuned_kernels_for(const CompilerOptions& options, const NoteTaker& on_note) {
  const fs::path folder = tuning_folder(options.target);
  if (std::error_code unreachable; !fs::is_directory(folder, unreachable)) return {};
  try {
    return TuningFile(folder, describe_device(options)).read(on_note);
  } catch (const Error&) {
    return {};  // With no such device here, as when building for another machine, nothing applies.
  }
}

}  // namespace logos
