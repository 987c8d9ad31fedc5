// All-gathers between the ranks' GPUs, which NCCL queues on a stream like any launch.
#pragma once

#include <string>

#include "runtime/devices/device.h"
#include "runtime/system/shared_library.h"

namespace logos {

class Nccl {
 public:
  /// Blocks until every rank has called it. Each must have its own GPU's context current.
  explicit Nccl(const std::string& path);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  void enqueue(const Exchange& exchange, void* stream) const;

 private:
  template <class... Arguments>
  void check(const char* name, Arguments... arguments) const;

  SharedLibrary library_;
  void* communicator_ = nullptr;
};

}  // namespace logos
