#include "codegen/simulate/simulator.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace logos::simulate {
namespace {

/// More than any GPU gives a block.
constexpr int64_t kSharedBytes = 256 << 10;

/// Bytes that read as a NaN of any width.
constexpr int kNanByte = 0xff;

Simulator& simulator_at(void* state) { return *static_cast<Simulator*>(state); }

bool is_aligned(const std::byte* address, uint32_t alignment) {
  return (reinterpret_cast<uintptr_t>(address) & (alignment - 1)) == 0;
}

}  // namespace

Simulator::Simulator(bool reverse)
    : reverse_(reverse), scheduler_(reverse), shared_memory_(allocate_zeroed(kSharedBytes)) {}

Hooks Simulator::hooks() {
  return {
      .state = this,
      .shared_memory = shared_memory_.get(),
      .task = [](void* state) -> uint32_t { return simulator_at(state).task_; },
      .thread = [](void* state) -> uint32_t { return simulator_at(state).scheduler_.thread(); },
      .barrier = [](void* state, uint32_t site) { simulator_at(state).scheduler_.barrier(site); },
      .shuffle_xor =
          [](void* state, auto... rest) {
            return simulator_at(state).scheduler_.shuffle_xor(rest...);
          },
      .check_shared = [](void* state, auto... rest) { simulator_at(state).check_shared(rest...); },
      .check_read = [](void* state,
                       auto... rest) { simulator_at(state).check_buffer(rest..., false); },
      .check_write = [](void* state,
                        auto... rest) { simulator_at(state).check_buffer(rest..., true); },
  };
}

std::vector<KernelHandle> Simulator::load(IrModule module,
                                          std::span<const lanes::Program> programs) {
  const Machine host = Machine::host(Effort::CompileQuickly);
  host.adopt(module);
  retarget(module, programs, hooks());
  const LinkedObject code(host.object(module));

  std::vector<KernelHandle> handles;
  for (const lanes::Program& program : programs) {
    handles.push_back(static_cast<KernelHandle>(kernels_.size()));
    kernels_.push_back({code,
                        code.function<Entry>(entry_name(program)),
                        program.name,
                        static_cast<int>(program.threads),
                        program.shared_bytes,
                        {program.arrays.begin(), program.arrays.begin() + program.buffer_count}});
  }
  return handles;
}

Memory Simulator::allocate_scratch(int64_t bytes) {
  Memory memory = allocate(bytes);
  std::memset(memory.address.get(), kNanByte, bytes);
  return memory;
}

void Simulator::run(std::span<const Call> calls) {
  for (const Call& call : calls) run(call);
}

void Simulator::run(const Call& call) {
  kernel_ = &kernels_[call.kernel];
  shared_ = {shared_memory_.get(), kernel_->shared_bytes};
  buffers_.clear();
  std::vector<std::byte*> addresses;
  for (size_t index = 0; index < call.buffers.size(); ++index) {
    const Memory& memory = *call.buffers[index];
    const lanes::Array& buffer = kernel_->buffers[index];
    addresses.push_back(memory.address.get());
    buffers_.push_back({addresses.back(),
                        std::min(memory.bytes, buffer.size * buffer.element_bytes()),
                        buffer.is_constant});
  }

  const std::function<void()> thread = [&] {
    kernel_->entry(addresses.data(), call.arguments.data());
  };
  for (int64_t turn = 0; turn < call.tasks; ++turn) {
    task_ = reverse_ ? call.tasks - 1 - turn : turn;
    std::memset(shared_memory_.get(), kNanByte, shared_.bytes);
    if (const std::string fault = scheduler_.run(kernel_->threads, thread); !fault.empty()) {
      throw Error(fmt::format("simulating {}, task {}: {}", kernel_->name, task_, fault));
    }
  }
}

void Simulator::check_shared(const std::byte* address, uint32_t bytes, uint32_t alignment) {
  if (shared_.holds(address, bytes) && is_aligned(address, alignment)) return;
  scheduler_.fail(describe_fault(address, bytes, alignment, true));
}

void Simulator::check_buffer(const std::byte* address, uint32_t bytes, uint32_t alignment,
                             bool writes) {
  for (const Region& buffer : buffers_) {
    if (buffer.holds(address, bytes) && !(writes && buffer.is_constant) &&
        is_aligned(address, alignment)) {
      return;
    }
  }
  scheduler_.fail(describe_fault(address, bytes, alignment, false));
}

std::string Simulator::describe_fault(const std::byte* address, uint32_t bytes, uint32_t alignment,
                                      bool is_shared) const {
  const auto nearest = std::ranges::min_element(buffers_, {}, [&](const Region& buffer) {
    return std::max(buffer.start - address, address - (buffer.start + buffer.bytes));
  });
  const Region& region = is_shared ? shared_ : *nearest;
  const char* fault = !region.holds(address, bytes)     ? "out of bounds"
                      : !is_aligned(address, alignment) ? "misaligned"
                                                        : "a write to a constant";
  return fmt::format(
      "{}: thread {} touches {} bytes at offset {} of {}, which has {}", fault, scheduler_.thread(),
      bytes, address - region.start,
      is_shared ? "shared memory" : kernel_->buffers[nearest - buffers_.begin()].name,
      region.bytes);
}

}  // namespace logos::simulate
