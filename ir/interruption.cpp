#include "ir/interruption.h"

#include <utility>

namespace logos {
namespace {

/// A check may have to wait for Python's lock.
constexpr std::chrono::milliseconds kBetweenChecks{100};

thread_local Interruptible* innermost = nullptr;

}  // namespace

Interruptible::Interruptible(void (*check)())
    : check_(check), outer_(std::exchange(innermost, this)) {}

Interruptible::~Interruptible() { innermost = outer_; }

bool Interruptible::is_active() { return innermost != nullptr; }

void Interruptible::poll() {
  if (innermost == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - innermost->checked_ < kBetweenChecks) return;
  innermost->checked_ = now;
  innermost->check_();
}

}  // namespace logos
