// A parallel loop on temporary threads, for slow work such as compiling kernels or packing weights.
#pragma once

#include <cstdint>
#include <functional>

namespace logos {

/// Calls `work` with each index below `count`, on up to `threads` threads including the caller's.
/// If a call throws, or the caller is interrupted, no more calls begin, and the exception is
/// rethrown here.
void share_out(int64_t count, int threads, const std::function<void(int64_t)>& work);

}  // namespace logos
