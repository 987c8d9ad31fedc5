#include "runtime/device.h"

#include <cstring>

#include "ir/tensor.h"

namespace logos {

Memory HostDevice::allocate(int64_t bytes) { return {allocate_zeroed(bytes), bytes}; }

void HostDevice::write(const Memory& memory, std::span<const std::byte> data) {
  std::memcpy(memory.address.get(), data.data(), data.size());
}

void HostDevice::read(const Memory& memory, std::span<std::byte> data) {
  std::memcpy(data.data(), memory.address.get(), data.size());
}

}  // namespace logos
