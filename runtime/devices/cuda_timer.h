// Times launches by the GPU's own clock.
#pragma once

#include <functional>
#include <memory>

#include "runtime/devices/cuda_api.h"

namespace logos::cuda {

class Timer {
 public:
  explicit Timer(const Driver& driver);

  /// Waits for the launch or two that `work` queues on the stream, and gives their seconds.
  double time(Handle stream, const std::function<void()>& work) const;

 private:
  const Driver& driver_;
  std::shared_ptr<void> module_;
  Handle delay_ = nullptr;
  std::shared_ptr<void> start_;
  std::shared_ptr<void> end_;
};

}  // namespace logos::cuda
