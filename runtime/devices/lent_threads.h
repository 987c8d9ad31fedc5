// Runs kernels on the threads of another library in this process, such as PyTorch. Idle threads
// spin for a while, so two sets of them that take turns would fight over the cores.
#pragma once

#include <optional>
#include <string>

#include "runtime/devices/task_queue.h"

namespace logos {

/// The entry points that GCC's, LLVM's and Intel's OpenMP runtimes have in common.
struct OpenMp {
  void (*parallel)(void (*member)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();

  /// The runtime that a loaded library is linked to, if any.
  static std::optional<OpenMp> used_by(const std::string& library);
};

/// While this object exists, it chooses the threads for any CPU kernels that the current thread
/// starts.
class LentThreads {
 public:
  /// Kernels run on `threads` members of the lender's OpenMP team, whose size is `team`. logosc
  /// uses as many threads of its own instead if there is no `openmp`, if the team is too small, or
  /// after a fork.
  LentThreads(std::optional<OpenMp> openmp, int team, int threads);
  ~LentThreads();
  LentThreads(const LentThreads&) = delete;
  LentThreads& operator=(const LentThreads&) = delete;

  /// Null if there is none.
  static const LentThreads* current();

  int threads() const { return threads_; }
  bool has_team() const;

  /// Works through the queue in one parallel region.
  void finish(TaskQueue& queue) const;

 private:
  std::optional<OpenMp> openmp_;
  int team_;
  int threads_;
  const LentThreads* outer_;
};

}  // namespace logos
