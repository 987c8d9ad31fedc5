// Lets a host such as Python interrupt long work, since its Ctrl-C handler only sets a flag.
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

  /// Calls the innermost `check` if one is due. It is cheap. Call it only where throwing is safe.
  static void poll();

 private:
  void (*check_)();
  Interruptible* outer_;
  std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
};

}  // namespace logos
