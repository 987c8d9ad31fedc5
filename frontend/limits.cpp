#include "frontend/limits.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>

#include "frontend/faults.h"

namespace logos::frontend {
namespace {

/// It grows down, towards `end`.
struct Stack {
  uintptr_t end = 0;
  size_t bytes = 0;
};

/// Empty if the system will not say.
Stack stack_of_this_thread() {
#ifdef __APPLE__
  const size_t bytes = pthread_get_stacksize_np(pthread_self());
  return {reinterpret_cast<uintptr_t>(pthread_get_stackaddr_np(pthread_self())) - bytes, bytes};
#else
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* end = nullptr;
  size_t bytes = 0;
  pthread_attr_getstack(&attributes, &end, &bytes);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<uintptr_t>(end), bytes};
#endif
}

}  // namespace

void check_stack(const Span& span) {
  constexpr size_t kKilobyte = 1024;
  thread_local const Stack stack = stack_of_this_thread();
  // For whatever runs between two checks, which may be the compiler.
  const size_t reserve = std::min(stack.bytes / 4, kKilobyte * kKilobyte);
  if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - stack.end >= reserve) return;
  fail(Fault::PastLimit, span, fmt::format("{} KB", (stack.bytes - reserve) / kKilobyte),
       "of stack, for calls and phrases in progress");
}

}  // namespace logos::frontend
