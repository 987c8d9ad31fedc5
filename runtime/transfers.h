// Moves tensors between the host and a plan's buffers on a device.
#pragma once

#include "ir/plan.h"
#include "runtime/devices/device.h"

namespace logos {

/// A view of the tensor's storage, which does not keep the tensor alive.
Memory borrow(const Tensor& tensor);

void upload(Device& device, const Tensor& tensor, const Buffer& buffer, const Memory& memory);
Tensor download(Device& device, const Memory& memory, const Layout& layout, int64_t rows);

}  // namespace logos
