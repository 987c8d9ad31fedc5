// Exchanges between the ranks' cards, which NCCL puts in a stream like any launch.
#pragma once

#include <string>

#include "runtime/devices/device.h"
#include "runtime/system/shared_library.h"

namespace logos {

class Nccl {
 public:
  /// Waits until every rank has come, each with its own card's context current.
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
