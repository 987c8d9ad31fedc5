// A lock-free queue that hands out the tasks of a sequence of stages to any threads that ask.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <span>

namespace logos {

/// A thread usually waits only for one short task to end, so it spins this many times before it
/// yields.
inline constexpr int kSpinsBeforeYield = 256;

void wait_a_moment(int& spins);

/// A stage ends when its tasks have ended, whichever threads ran them. So a thread that has been
/// descheduled delays the others only if it is in the middle of a task.
class TaskQueue {
 public:
  using Clock = std::chrono::steady_clock;

  /// It must not throw.
  using Work = std::function<void(size_t stage, int64_t task, int thread)>;

  /// No task starts until all the tasks of earlier stages have ended. Every stage must have a task,
  /// and the previous post must have ended. Each of `threads` starts on its own share of a stage,
  /// so that it gets the same rows as in the previous stage, which are still in its cache.
  void post(std::span<const int64_t> tasks_by_stage, const Work& work, int threads);

  bool is_running() const { return running_; }

  /// Returns false if no task was ready.
  bool run_one_task(int thread);

  /// Runs tasks, and returns when the last stage has ended.
  void work_to_the_end(int thread);

  /// Once the last task has ended, the time since the first began.
  Clock::duration time_taken() const { return time_taken_; }

 private:
  static constexpr size_t kCacheLine = 64;

  static constexpr int kMostShares = 16;

  void open(size_t stage);
  int64_t start_of_share(int share) const { return tasks_by_stage_[stage_] * share / shares_; }
  int64_t next_task(int thread);

  // Tasks are numbered in one sequence that never restarts. Holding a number keeps its stage open,
  // and so keeps the plain members from changing.
  alignas(kCacheLine) std::atomic<int64_t> claimed_ = 0;
  std::atomic<int64_t> opened_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::array<std::atomic<int64_t>, kMostShares> next_in_share_{};
  int shares_ = 1;
  size_t stage_ = 0;
  int64_t stage_start_ = 0;
  std::span<const int64_t> tasks_by_stage_;
  const Work* work_ = nullptr;

  alignas(kCacheLine) std::atomic<bool> running_ = false;
  Clock::time_point began_;
  Clock::duration time_taken_{};
};

}  // namespace logos
