// The interface that every target implements: its limits, its code generator, and its device.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/limits.h"
#include "ir/tile.h"
#include "runtime/devices/device.h"

namespace logos {

/// How the kernels of one run are launched.
enum class Launching : uint8_t {
  Plain,
  Graph,       ///< Recorded once and replayed, where the target can; elsewhere plain.
  Megakernel,  ///< As one resident launch.
};

struct TargetOptions {
  int threads = 0;  ///< 0 means the physical cores that the process may use.
  bool simulate = false;
  bool reverse_threads = false;          ///< A simulator runs a block's threads last to first.
  std::string arch{};                    ///< Empty means the target's default.
  std::filesystem::path kernel_cache{};  ///< A folder for compiled kernels; empty means none.
  Launching launching = Launching::Graph;
  bool cache_in_host = false;
  bool may_flush_subnormals = false;  ///< In a product of BF16 numbers.
};

struct GeneratedFile {
  std::string name;
  std::string contents;
  bool is_text = true;
};

/// A kernel's properties in `plan.json`, such as its thread count or its scratch memory.
using Fact = std::variant<int64_t, bool, std::string, std::vector<std::map<std::string, int64_t>>>;
using KernelFacts = std::vector<std::pair<std::string, Fact>>;

struct GeneratedCode {
  std::vector<GeneratedFile> files;
  std::vector<KernelFacts> facts;  ///< One for each of the module's kernels.
};

/// A device that can turn tile programs into kernels of its own.
struct Backend {
  std::shared_ptr<Device> device;
  std::function<std::vector<KernelHandle>(std::span<const tile::Kernel>)> load;

  /// Compiles all the kernels into one. The launcher identifies each by its index.
  std::function<Launcher(std::span<const tile::Kernel>)> load_megakernel{};
};

/// For `explain`: why the target does not use each of these features. Empty if it does use it.
struct Declines {
  std::string_view graph = "the target does not ask for it";
  std::string_view megakernel = graph;
  std::string_view host_cache = graph;

  /// These two are shown when the target's `Limits` rule them out.
  std::string_view packed_heads{};
  std::string_view split_keys{};
};

struct Target {
  std::string_view name;
  Limits (*limits)(const TargetOptions& options);

  /// Both throw an Error, with the numbers, for a kernel that the target cannot hold.
  GeneratedCode (*emit)(const Plan& plan, const tile::Module& module, const TargetOptions& options);
  Backend (*open)(const TargetOptions& options);

  /// Returns nothing if the kernels fit the target, and otherwise smaller limits to plan with. It
  /// throws an Error if the limits cannot shrink any further. Null if kernels always fit.
  std::optional<Limits> (*tighten)(const tile::Module& module, Limits limits) = nullptr;

  Declines declines{};

  /// The 16-bit formats in which a matrix multiplication of many rows is faster when both operands
  /// have that format.
  std::vector<DType> (*matched_formats)(const TargetOptions& options) = nullptr;
};

/// Every compiled target, the CPU first.
std::span<const Target> all_targets();

/// "reference", and then the name of each of those.
std::vector<std::string> target_names();

/// The named target's `matched_formats`. The reference is not a Target, and has none.
std::vector<DType> matched_formats(std::string_view name, const TargetOptions& options);

/// F16 and BF16, which a GPU's tensor cores take.
std::vector<DType> both_half_formats(const TargetOptions& options);

/// Throws an Error that lists the targets if there is none of this name.
const Target& find_target(std::string_view name);

}  // namespace logos
