// The first NVIDIA card, through the CUDA driver, which is sought only when this is called.
#pragma once

#include <memory>
#include <string>

#include "runtime/gpu.h"

namespace logos {

/// It loads PTX, and is for use on the calling thread. Every failure of the driver is an Error.
std::shared_ptr<Gpu> open_cuda(const std::string& driver_library = "libcuda.so.1");

}  // namespace logos
