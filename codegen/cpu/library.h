// A plan as a shared library with a small C header.
#pragma once

#include "codegen/cpu/processor.h"
#include "codegen/target.h"

namespace logos::cpu {

/// Gives kernels.ll to read, logos.h, and liblogos.so, which a C compiler links.
GeneratedCode build_library(const Plan& plan, const tile::Module& module,
                            const Processor& processor);

}  // namespace logos::cpu
