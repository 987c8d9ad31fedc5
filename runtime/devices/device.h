// Where compiled kernels run: the host's cores, a GPU, or a simulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace logos {

/// A block of a device's memory, freed with its last copy. The host may use the address only if
/// the device `shares_host_memory`.
struct Memory {
  std::shared_ptr<std::byte> address;
  int64_t bytes = 0;
};

/// Smaller results are not worth copying through pinned memory from `allocate_in_host`.
inline constexpr int64_t kLeastPinnedResult = 64 << 10;

/// A device's own number for a kernel that it has loaded.
using KernelHandle = int;

/// An all-gather: `all` receives the first `bytes` of every rank's `own`, in rank order.
struct Exchange {
  const Memory* own;
  const Memory* all;
  int64_t bytes = 0;
};

struct Call {
  KernelHandle kernel = 0;
  std::vector<const Memory*> buffers;
  std::vector<int64_t> arguments;
  int64_t tasks = 0;  ///< Of all its parts together.

  /// Memory that the kernel accesses through pointers stored in its buffers.
  std::vector<const Memory*> reached{};

  std::vector<Exchange> exchanges{};  ///< These come before the kernel.
};

/// Starts the calls in order, as `Device::start` does.
using Launcher = std::function<void(std::span<const Call>)>;

/// Rows that lie `stride` bytes apart.
struct StridedRows {
  std::byte* first;
  int64_t stride;
};

/// A stream of another library in this process, such as PyTorch.
struct CallerStream {
  int device = 0;  ///< As CUDA numbers them.
  uintptr_t handle = 0;
};

/// The operations of a device that works asynchronously, such as a CUDA stream.
class WorkQueue {
 public:
  virtual ~WorkQueue() = default;

  /// Queues a copy from the device's memory to its own, or to that of `allocate_in_host`.
  virtual void copy(std::byte* to, std::span<const std::byte> from) = 0;

  /// The same for rows, within the device. The gaps between the rows of `to` become zeros.
  virtual void copy_rows(StridedRows to, StridedRows from, int64_t rows, int64_t row_bytes) = 0;

  /// Gives a function that waits for all that has been queued so far, and for nothing later.
  virtual std::function<void()> mark() = 0;

  /// Whatever `work` queues goes to that stream, and still keeps its order with the device's other
  /// work. Throws an Error if the stream is another device's.
  virtual void on_stream(const CallerStream& stream, const std::function<void()>& work) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  /// Filled with zeros.
  virtual Memory allocate(int64_t bytes) = 0;

  /// For values that are written before they are read. A simulator fills it with NaNs.
  virtual Memory allocate_scratch(int64_t bytes) { return allocate(bytes); }

  /// Zeroed host memory, pinned if that makes copies faster. CUDA kernels can also access it
  /// directly.
  virtual Memory allocate_in_host(int64_t bytes);

  /// Both copy from the start of the block, and wait for the calls that went before.
  virtual void write(const Memory& memory, std::span<const std::byte> data) = 0;
  virtual void read(const Memory& memory, std::span<std::byte> data) = 0;

  /// Whether a kernel can be given any host address, so that tensors need no copying.
  virtual bool shares_host_memory() const { return false; }

  /// Whether the device performs a call's exchanges itself. If not, the host performs them between
  /// runs.
  virtual bool reaches_other_ranks() const { return false; }

  /// Runs the calls in order, and returns when they are done.
  virtual void run(std::span<const Call> calls) = 0;

  /// The same, but a device with a queue returns at once. `finish` waits for the calls.
  virtual void start(std::span<const Call> calls) { run(calls); }
  virtual void finish() {}

  /// Null if the device does all its work before it returns.
  virtual WorkQueue* queue() { return nullptr; }

  /// Waits for the calls that `work` starts, and gives their seconds: by the device's own clock if
  /// it has one, and otherwise by the host's.
  virtual double time(const std::function<void()>& work);

  /// A launcher for calls that repeat with different arguments, which CUDA records as a graph. It
  /// must not outlive the device.
  virtual Launcher replayer();
};

/// A device whose memory is the host's: the CPU and the simulators.
class HostDevice : public Device {
 public:
  Memory allocate(int64_t bytes) override;
  void write(const Memory& memory, std::span<const std::byte> data) override;
  void read(const Memory& memory, std::span<std::byte> data) override;
};

}  // namespace logos
