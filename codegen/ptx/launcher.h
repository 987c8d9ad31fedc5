// The C that launches a bundle's kernels in its caller's own CUDA context.
#pragma once

#include <span>
#include <vector>

#include "codegen/lanes/program.h"
#include "codegen/target.h"

namespace logos::ptx {

/// logos.h and launcher.c. There is a program for each of the module's kernels.
std::vector<GeneratedFile> launcher_files(const Plan& plan, const tile::Module& module,
                                          std::span<const lanes::Program> programs);

}  // namespace logos::ptx
