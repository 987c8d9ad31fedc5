#include "runtime/devices/cpu_device.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "ir/tensor.h"
#include "runtime/devices/lent_threads.h"

namespace logos {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

/// Only the pages that are touched cost memory.
constexpr int64_t kRegionBytes = 64 << 20;

/// Bringing in other threads, and moving the data to their caches, costs about half of this.
constexpr std::chrono::microseconds kBriefWork{6};

Memory huge_pages(int64_t bytes) {
  const std::shared_ptr<std::byte> block = allocate_zeroed(bytes + kHugePage);
  void* start = block.get();
  size_t space = bytes + kHugePage;
  std::align(kHugePage, bytes, start, space);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return {{block, static_cast<std::byte*>(start)}, bytes};
}

/// The pools that no run is using. A process may hold many devices, such as one for each layer
/// that Python calls, and has only as many pools as it runs devices at once.
class IdlePools {
 public:
  static IdlePools& instance() {
    // Never destroyed, since a thread may still be in a run when the process exits.
    static auto* const kPools = new IdlePools;
    return *kPools;
  }

  std::unique_ptr<ThreadPool> take(int threads) {
    const std::scoped_lock lock(mutex_);
    for (auto pool = pools_.rbegin(); pool != pools_.rend(); ++pool) {
      if ((*pool)->threads() != threads) continue;
      std::unique_ptr<ThreadPool> taken = std::move(*pool);
      pools_.erase(std::next(pool).base());
      return taken;
    }
    return std::make_unique<ThreadPool>(threads);
  }

  void give_back(std::unique_ptr<ThreadPool> pool) {
    const std::scoped_lock lock(mutex_);
    pools_.push_back(std::move(pool));
  }

 private:
  IdlePools() {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().start_afresh(); });
  }

  /// A forked child has none of the pools' threads, so it can neither use nor join them.
  void start_afresh() {
    std::ranges::move(pools_, std::back_inserter(abandoned_));
    pools_.clear();
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<ThreadPool>> pools_;
  std::vector<std::unique_ptr<ThreadPool>> abandoned_;
};

/// Identifies a run by its kernels and arguments. A collision only gives one run the wrong number
/// of threads.
uint64_t digest_of(std::span<const Call> calls) {
  uint64_t digest = 1;
  const auto add = [&](uint64_t number) { digest = (digest + number) * 0x9E3779B97F4A7C15; };
  for (const Call& call : calls) {
    add(call.kernel);
    for (const int64_t argument : call.arguments) add(argument);
  }
  return digest ^ (digest >> 32U);
}

TaskQueue::Clock::duration run_on(int threads, std::span<const int64_t> tasks_by_stage,
                                  const TaskQueue::Work& work) {
  const LentThreads* lent = LentThreads::current();
  if (threads > 1 && (lent == nullptr || !lent->has_team())) {
    std::unique_ptr<ThreadPool> pool = IdlePools::instance().take(threads);
    const auto time_taken = pool->run(tasks_by_stage, work);
    IdlePools::instance().give_back(std::move(pool));
    return time_taken;
  }
  TaskQueue queue;
  queue.post(tasks_by_stage, work, threads);
  if (threads > 1) {
    lent->finish(queue);
  } else {
    queue.work_to_the_end(0);
  }
  return queue.time_taken();
}

}  // namespace

Memory CpuDevice::allocate(int64_t bytes) {
  const int64_t taken = round_up(bytes, kCacheLine);
  if (unused_.bytes < taken) unused_ = huge_pages(std::max(taken, kRegionBytes));
  Memory memory{unused_.address, bytes};
  unused_ = {{memory.address, memory.address.get() + taken}, unused_.bytes - taken};
  return memory;
}

/// With small pages, each row of a tile could be in its own page, and they would overflow the TLB.
Memory CpuDevice::allocate_scratch(int64_t bytes) {
  return bytes < kHugePage ? HostDevice::allocate(bytes) : huge_pages(bytes);
}

KernelHandle CpuDevice::add(NativeKernel kernel) {
  scratch_bytes_ = std::max(scratch_bytes_, kernel.scratch_bytes);
  kernels_.push_back(kernel);
  return static_cast<KernelHandle>(kernels_.size()) - 1;
}

void CpuDevice::make_scratch(int threads) {
  if (std::ssize(scratch_) < threads) scratch_.resize(threads);
  for (Memory& scratch : std::span(scratch_).first(threads)) {
    if (scratch.bytes < scratch_bytes_) scratch = allocate_scratch(scratch_bytes_);
  }
}

void CpuDevice::run(std::span<const Call> calls) {
  if (calls.empty()) return;
  if (addresses_.size() < calls.size()) addresses_.resize(calls.size());
  tasks_.clear();
  for (size_t stage = 0; stage < calls.size(); ++stage) {
    tasks_.push_back(calls[stage].tasks);
    addresses_[stage].clear();
    for (const Memory* memory : calls[stage].buffers)
      addresses_[stage].push_back(memory->address.get());
  }
  const TaskQueue::Work work = [this, &calls](size_t stage, int64_t task, int thread) {
    const Call& call = calls[stage];
    kernels_[call.kernel].function(addresses_[stage].data(), call.arguments.data(), task,
                                   scratch_[thread].address.get());
  };

  // A task's results do not depend on its thread, so the choice changes nothing but the time.
  const uint64_t digest = digest_of(calls);
  uint64_t& brief = brief_[digest % brief_.size()];
  const int64_t most_tasks = std::ranges::max(tasks_);
  const LentThreads* lent = LentThreads::current();
  int threads = lent != nullptr ? lent->threads() : threads_;
  if (most_tasks == 1 || brief == digest) threads = 1;
  make_scratch(threads);
  if (run_on(threads, tasks_, work) * std::min<int64_t>(threads, most_tasks) < kBriefWork) {
    brief = digest;
  } else if (brief == digest) {
    brief = 0;
  }
}

}  // namespace logos
