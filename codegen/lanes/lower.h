// Lowers a tile program to a lanes program (see program.h), which the PTX and Metal targets share.
#pragma once

#include <span>
#include <vector>

#include "codegen/lanes/program.h"
#include "codegen/target.h"
#include "runtime/devices/gpu.h"

namespace logos::lanes {

/// The tiles that suit a block of threads.
Limits block_limits();

/// Returns nothing if every kernel fits a block's shared memory, and otherwise limits with smaller
/// tiles. Throws an Error if the tiles cannot shrink any further.
std::optional<Limits> tighten(std::span<const tile::Kernel> kernels, Limits limits,
                              const Hardware& hardware);

std::vector<Program> lower(std::span<const tile::Kernel> kernels, const Hardware& hardware);

/// What a launcher needs to know of each.
std::vector<KernelFacts> facts_of(std::span<const Program> programs);
std::vector<GpuEntry> entries_of(std::span<const Program> programs);

}  // namespace logos::lanes
