// From a tile program to a lanes program: the part of code generation that GPUs have in common.
#pragma once

#include <span>
#include <vector>

#include "codegen/lanes/program.h"
#include "codegen/target.h"
#include "runtime/devices/gpu.h"

namespace logos::lanes {

/// The tiles that suit a block of threads.
Limits block_limits();

/// Nothing if each kernel can do with a block's shared memory; otherwise limits with smaller tiles.
/// Throws an Error, with the numbers, if there are none.
std::optional<Limits> tighten(std::span<const tile::Kernel> kernels, Limits limits,
                              const Hardware& hardware);

std::vector<Program> lower(std::span<const tile::Kernel> kernels, const Hardware& hardware);

/// What a launcher needs to know of each.
std::vector<KernelFacts> facts_of(std::span<const Program> programs);
std::vector<GpuEntry> entries_of(std::span<const Program> programs);

}  // namespace logos::lanes
