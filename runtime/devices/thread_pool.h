// Resident threads that run a list of stages, each a number of independent tasks.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <thread>
#include <vector>

namespace logos {

/// The physical cores that this process may use.
int physical_cores();

/// A stage waits for its tasks and never for the threads, so a thread that the system has set aside
/// holds nobody up unless it is in the middle of a task.
class ThreadPool {
 public:
  using Work = std::function<void(size_t stage, int64_t task, int thread)>;

  /// The caller of `run` is thread 0.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// No task starts before all those of earlier stages have ended. Every stage has at least one.
  void run(std::span<const int64_t> tasks_by_stage, const Work& work);

 private:
  static constexpr size_t kCacheLine = 64;

  void stop();
  void serve(int thread);
  bool run_one_task(int thread);
  void open(size_t stage);

  // Tasks are numbered in one sequence that never restarts. Holding a number keeps its stage open,
  // and so keeps the four plain members from changing.
  alignas(kCacheLine) std::atomic<int64_t> claimed_ = 0;
  std::atomic<int64_t> opened_ = 0;
  std::atomic<int64_t> finished_ = 0;
  size_t stage_ = 0;
  int64_t stage_start_ = 0;
  std::span<const int64_t> tasks_by_stage_;
  const Work* work_ = nullptr;

  alignas(kCacheLine) std::atomic<bool> running_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint32_t> runs_ = 0;  ///< What idle workers sleep on.
  std::vector<std::thread> workers_;
};

}  // namespace logos
