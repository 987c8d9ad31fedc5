#include "runtime/devices/cpu_device.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>

#include "ir/tensor.h"

namespace logos {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

/// Only the pages that are touched cost memory.
constexpr int64_t kRegionBytes = 64 << 20;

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

}  // namespace

Memory CpuDevice::allocate(int64_t bytes) {
  const int64_t taken = round_up(bytes, kCacheLine);
  if (unused_.bytes < taken) unused_ = huge_pages(std::max(taken, kRegionBytes));
  Memory memory{unused_.address, bytes};
  unused_ = {{memory.address, memory.address.get() + taken}, unused_.bytes - taken};
  return memory;
}

KernelHandle CpuDevice::add(NativeKernel kernel) {
  for (Memory& scratch : scratch_) {
    if (scratch.bytes < kernel.scratch_bytes) scratch = allocate_scratch(kernel.scratch_bytes);
  }
  kernels_.push_back(kernel);
  return static_cast<KernelHandle>(kernels_.size()) - 1;
}

void CpuDevice::run(std::span<const Call> calls) {
  if (addresses_.size() < calls.size()) addresses_.resize(calls.size());
  tasks_.clear();
  for (size_t stage = 0; stage < calls.size(); ++stage) {
    tasks_.push_back(calls[stage].tasks);
    addresses_[stage].clear();
    for (const Memory* memory : calls[stage].buffers)
      addresses_[stage].push_back(memory->address.get());
  }
  std::unique_ptr<ThreadPool> pool = IdlePools::instance().take(static_cast<int>(scratch_.size()));
  pool->run(tasks_, [this, &calls](size_t stage, int64_t task, int thread) {
    const Call& call = calls[stage];
    kernels_[call.kernel].function(addresses_[stage].data(), call.arguments.data(), task,
                                   scratch_[thread].address.get());
  });
  IdlePools::instance().give_back(std::move(pool));
}

}  // namespace logos
