// The same compiler, aimed elsewhere.
#pragma once

#include "driver/compiler.h"

namespace logos {

/// It shares the registry and the options, except that an architecture belongs to one target.
inline Compiler retargeted(const Compiler& compiler, const Target& target) {
  CompilerOptions options = compiler.options();
  if (options.target != target.name) options.target_options.arch.clear();
  options.target = target.name;
  return Compiler(std::move(options), compiler.registry());
}

}  // namespace logos
