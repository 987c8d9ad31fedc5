// This rank's NVIDIA card, through the CUDA driver, which is sought only when this is called.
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

/// It loads PTX, and is for one thread at a time. Every failure of the driver is an Error.
std::shared_ptr<CudaCard> open_cuda(const std::string& driver_library = "libcuda.so.1",
                                    const std::string& nccl_library = "libnccl.so.2");

}  // namespace logos
