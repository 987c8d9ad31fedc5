// A callback through which slow work reports its progress.
#pragma once

#include <cstdint>
#include <functional>

namespace logos {

/// Called before each piece of the work, and once more with `done` equal to `total`. May be empty.
using Progress = std::function<void(int64_t done, int64_t total)>;

}  // namespace logos
