// Sizes tiles so that every kernel fits a core's scratchpad.
#pragma once

#include <optional>

#include "ir/limits.h"
#include "ir/tile.h"

namespace logos::spyre {

/// The tiles that are tried first.
Limits preferred_limits();

/// The most that a core holds at once while it runs the kernel, in either printed form.
int64_t scratchpad_bytes(const tile::Kernel& kernel);

/// Nothing if every kernel fits, or else the limits to plan with next. Throws an Error, with the
/// numbers, if tiles can get no smaller.
std::optional<Limits> tighter_limits(const tile::Module& module, Limits limits);

}  // namespace logos::spyre
