// This rank's NVIDIA GPU. The CUDA driver is loaded at run time, and only when a GPU is opened.
#pragma once

#include <memory>
#include <string>

#include "runtime/devices/gpu.h"

namespace logos {

class CudaCard : public Gpu {
 public:
  /// 90 for compute capability 9.0.
  virtual int capability() const = 0;
};

/// The device loads PTX, and only one thread may use it at a time. Every driver failure is an
/// Error.
std::shared_ptr<CudaCard> open_cuda(const std::string& driver_library = "libcuda.so.1",
                                    const std::string& nccl_library = "libnccl.so.2");

}  // namespace logos
