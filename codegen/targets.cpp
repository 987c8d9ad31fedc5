#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "codegen/cpu/target.h"
#include "codegen/msl/target.h"
#include "codegen/ptx/target.h"
#include "codegen/spyre/target.h"
#include "codegen/target.h"

namespace logos {

std::span<const Target> all_targets() {
  static const std::array targets{
      cpu::target(),
      ptx::target(),
      msl::target(),
      spyre::target(),
  };
  return targets;
}

std::vector<std::string> target_names() {
  std::vector<std::string> names{"reference"};
  for (const Target& target : all_targets()) names.emplace_back(target.name);
  return names;
}

std::vector<DType> matched_formats(std::string_view name, const TargetOptions& options) {
  const auto formats = name == "reference" ? nullptr : find_target(name).matched_formats;
  return formats != nullptr ? formats(options) : std::vector<DType>{};
}

std::vector<DType> both_half_formats(const TargetOptions& /*options*/) {
  return {DType::F16, DType::BF16};
}

const Target& find_target(std::string_view name) {
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
  }
  throw Error(fmt::format("there is no target '{}'; the targets are {}", name,
                          fmt::join(target_names(), ", ")));
}

}  // namespace logos
