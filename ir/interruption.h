// A way out of long work, for a host such as Python that only notes a Ctrl-C when it comes.
#pragma once

#include <chrono>

namespace logos {

/// While it lives, long work on this thread calls `check` now and then, which throws to stop it.
class Interruptible {
 public:
  explicit Interruptible(void (*check)());
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  static bool is_active();

  /// For the places where an exception leaves nothing half changed. It is cheap.
  static void poll();

 private:
  void (*check_)();
  Interruptible* outer_;
  std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
};

}  // namespace logos
