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

bool has_matrix_units(std::string_view name) {
  return name != "reference" && find_target(name).has_matrix_units;
}

const Target& find_target(std::string_view name) {
  std::vector<std::string_view> names{"reference"};
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
    names.push_back(target.name);
  }
  throw Error(
      fmt::format("there is no target '{}'; the targets are {}", name, fmt::join(names, ", ")));
}

}  // namespace logos
