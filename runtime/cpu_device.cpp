#include "runtime/cpu_device.h"

namespace logos {

KernelHandle CpuDevice::add(NativeKernel kernel) {
  for (Memory& scratch : scratch_) {
    if (scratch.bytes < kernel.scratch_bytes) scratch = allocate(kernel.scratch_bytes);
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
  pool_.run(tasks_, [this, &calls](size_t stage, int64_t task, int thread) {
    const Call& call = calls[stage];
    kernels_[call.kernel].function(addresses_[stage].data(), call.arguments.data(), task,
                                   scratch_[thread].address.get());
  });
}

}  // namespace logos
