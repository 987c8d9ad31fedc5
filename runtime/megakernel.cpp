#include "runtime/megakernel.h"

#include <algorithm>
#include <bit>

namespace logos::megakernel {

Launcher launcher(Device& device, KernelHandle handle, int64_t entry_words, int64_t blocks) {
  return [&device, handle, entry_words, blocks,
          memory = Memory{}](std::span<const Call> calls) mutable {
    std::vector<int64_t> table(kEntries + (std::ssize(calls) + 1) * entry_words);
    Call whole{.kernel = handle, .buffers = {&memory}, .arguments = {}};
    auto entry = table.begin() + kEntries;
    for (const Call& call : calls) {
      entry[kEnd] = whole.tasks += call.tasks;
      entry[kKernel] = call.kernel;
      auto parameter = entry + kParameters;
      for (const Memory* buffer : call.buffers) {
        *parameter++ = std::bit_cast<int64_t>(buffer->address.get());
        whole.reached.push_back(buffer);
      }
      std::ranges::copy(call.arguments, parameter);
      entry += entry_words;
    }
    entry[kEnd] = INT64_MAX;
    entry[kKernel] = -1;
    whole.tasks = std::min(whole.tasks, blocks);

    const std::span<const std::byte> bytes = std::as_bytes(std::span(table));
    if (memory.bytes < std::ssize(bytes)) memory = device.allocate_scratch(std::ssize(bytes));
    device.write(memory, bytes);
    device.run({&whole, 1});
  };
}

}  // namespace logos::megakernel
