#include "runtime/devices/cuda.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "ir/diagnostic.h"
#include "runtime/devices/cuda_graph.h"
#include "runtime/devices/cuda_stream.h"
#include "runtime/devices/cuda_timer.h"
#include "runtime/devices/nccl.h"

namespace logos {
namespace {

using cuda::Address;
using cuda::Handle;
using cuda::Launch;
using cuda::Status;

constexpr int kMostDynamicShared = 8;  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

/// The driver takes up to this much of ordinary memory at once, and waits for no earlier work.
constexpr size_t kMostStagedBytes = 64 << 10;

Address address_of(const Memory& memory) { return std::bit_cast<Address>(memory.address.get()); }

class Card : public CudaCard {
 public:
  Card(const std::string& path, std::string nccl_path)
      : driver_(std::make_shared<cuda::Driver>(path)),
        stream_(*driver_),
        nccl_path_(std::move(nccl_path)) {}

  int capability() const override { return driver_->capability(); }
  std::string name() const override { return driver_->card_name(); }

  Memory allocate(int64_t bytes) override {
    Memory memory = allocate_scratch(bytes);
    stream_.clear(memory.address.get(), bytes);
    return memory;
  }

  Memory allocate_scratch(int64_t bytes) override {
    Address address = 0;
    const Status status = driver_->call("cuMemAlloc_v2", &address, std::max<size_t>(bytes, 1));
    if (status != 0) {
      throw Error(
          fmt::format("the GPU cannot give {} bytes: {}", bytes, driver_->describe(status)));
    }
    const auto free = [driver = driver_, address](std::byte*) {
      driver->release("cuMemFree_v2", address);
    };
    return {{std::bit_cast<std::byte*>(address), free}, bytes};
  }

  /// The GPU sees pinned memory at the host's own address.
  Memory allocate_in_host(int64_t bytes) override {
    void* address = nullptr;
    const Status status = driver_->call("cuMemAllocHost_v2", &address, std::max<size_t>(bytes, 1));
    if (status != 0) {
      throw Error(
          fmt::format("the host cannot pin {} bytes: {}", bytes, driver_->describe(status)));
    }
    std::memset(address, 0, bytes);
    return {std::static_pointer_cast<std::byte>(driver_->owned(address, "cuMemFreeHost")), bytes};
  }

  /// `data` may be pinned, and then the GPU would read it only after this has returned.
  void write(const Memory& memory, std::span<const std::byte> data) override {
    if (data.size() <= kMostStagedBytes) {
      return stream_.copy(memory.address.get(), std::vector(data.begin(), data.end()));
    }
    stream_.copy(memory.address.get(), data);
    finish();
  }

  void read(const Memory& memory, std::span<std::byte> data) override {
    stream_.copy(data.data(), {memory.address.get(), data.size()});
    finish();
  }

  std::vector<KernelHandle> load(const std::string& text,
                                 std::span<const GpuEntry> entries) override {
    const std::shared_ptr<void> module = driver_->compile(text);
    std::vector<KernelHandle> handles;
    for (const GpuEntry& entry : entries) {
      Handle function = nullptr;
      driver_->check("cuModuleGetFunction", &function, module.get(), entry.name.c_str());
      if (entry.dynamic_shared_bytes != 0) {
        driver_->check("cuFuncSetAttribute", function, kMostDynamicShared,
                       static_cast<int>(entry.dynamic_shared_bytes));
      }
      handles.push_back(static_cast<KernelHandle>(kernels_.size()));
      kernels_.push_back({module, function, entry});
    }
    return handles;
  }

  bool reaches_other_ranks() const override { return true; }

  void run(std::span<const Call> calls) override {
    start(calls);
    finish();
  }

  void start(std::span<const Call> calls) override {
    send_arguments(calls, arguments_);
    const std::vector<Launch> launches = launches_of(calls, arguments_);
    if (timed_seconds_ == nullptr) return launch(calls, launches);
    if (!timer_) timer_.emplace(*driver_);
    *timed_seconds_ += timer_->time(stream_.current(), [&] { launch(calls, launches); });
  }

  void finish() override { stream_.finish(); }
  WorkQueue* queue() override { return &stream_; }

  /// `start` does the timing, so that the copy of the arguments does not count.
  double time(const std::function<void()>& work) override {
    double seconds = 0;
    timed_seconds_ = &seconds;
    try {
      work();
    } catch (...) {
      timed_seconds_ = nullptr;
      throw;
    }
    timed_seconds_ = nullptr;
    return seconds;
  }

  Launcher replayer() override {
    return [this, step = std::make_shared<Step>()](std::span<const Call> calls) {
      replay(calls, *step);
    };
  }

 private:
  struct Kernel {
    std::shared_ptr<void> module;
    Handle function;
    GpuEntry entry;
  };

  /// Those of all the calls whose kernels read them from memory.
  struct Arguments {
    Memory memory;
    std::vector<int64_t> values;
  };

  /// All that a graph fixes: which kernels are launched, and the exchanges between them.
  using Outline = std::vector<uint64_t>;

  struct Step {
    Arguments arguments;
    Outline latest;
    Outline recorded;
    std::unique_ptr<cuda::LaunchGraph> graph;
  };

  void send_arguments(std::span<const Call> calls, Arguments& sent) {
    std::vector<int64_t> values;
    for (const Call& call : calls) {
      if (kernels_[call.kernel].entry.takes_values) continue;
      values.insert(values.end(), call.arguments.begin(), call.arguments.end());
    }
    if (values == sent.values) return;
    sent.values.clear();
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    if (sent.memory.bytes < std::ssize(bytes)) sent.memory = allocate_scratch(std::ssize(bytes));
    for (size_t done = 0; done < bytes.size(); done += kMostStagedBytes) {
      stream_.copy(sent.memory.address.get() + done,
                   bytes.subspan(done, std::min(kMostStagedBytes, bytes.size() - done)));
    }
    sent.values = std::move(values);
  }

  Launch launch_of(const Call& call, Address arguments) const {
    const auto& [module, function, entry] = kernels_[call.kernel];
    if (call.tasks > INT32_MAX) {
      throw Error(fmt::format("{} has {} tasks, more than a grid holds", entry.name, call.tasks));
    }
    std::vector<uint64_t> parameters;
    parameters.reserve(call.buffers.size() + 1);
    for (const Memory* buffer : call.buffers) parameters.push_back(address_of(*buffer));
    if (entry.takes_values) {
      parameters.insert(parameters.end(), call.arguments.begin(), call.arguments.end());
    } else {
      parameters.push_back(arguments);
    }
    std::vector<cuda::EncodedMap> maps;
    for (const TensorMap& map : entry.tensor_maps) {
      if (call.tasks > 0) maps.push_back(encode(*driver_, map, *call.buffers[map.buffer]));
    }
    return {.function = function,
            .blocks = static_cast<unsigned>(std::max<int64_t>(call.tasks, 0)),
            .threads = static_cast<unsigned>(entry.threads),
            .shared_bytes = static_cast<unsigned>(entry.dynamic_shared_bytes),
            .parameters = std::move(parameters),
            .tensor_maps = std::move(maps)};
  }

  /// One for each call. A kernel can overlap only the launch before it, not a copy or an exchange.
  std::vector<Launch> launches_of(std::span<const Call> calls, const Arguments& arguments) const {
    std::vector<Launch> launches;
    launches.reserve(calls.size());
    Address own_arguments = address_of(arguments.memory);
    bool follows_a_launch = false;
    for (const Call& call : calls) {
      const GpuEntry& entry = kernels_[call.kernel].entry;
      if (!call.exchanges.empty()) follows_a_launch = false;
      launches.emplace_back(launch_of(call, own_arguments)).may_start_early =
          follows_a_launch && entry.starts_early;
      if (call.tasks > 0) follows_a_launch = true;
      if (!entry.takes_values) own_arguments += call.arguments.size() * sizeof(int64_t);
    }
    return launches;
  }

  void make_exchanges(const Call& call, Handle stream) {
    for (const Exchange& exchange : call.exchanges) {
      if (!nccl_) nccl_.emplace(nccl_path_);
      nccl_->enqueue(exchange, stream);
    }
  }

  void launch(std::span<const Call> calls, std::span<const Launch> launches) {
    for (size_t index = 0; index < calls.size(); ++index) {
      make_exchanges(calls[index], stream_.current());
      if (launches[index].blocks > 0) enqueue(*driver_, launches[index], stream_.current());
    }
  }

  static Outline outline_of(std::span<const Call> calls) {
    Outline outline;
    for (const Call& call : calls) {
      outline.push_back(call.tasks > 0 ? call.kernel : -1);
      for (const auto& [own, all, bytes] : call.exchanges) {
        outline.insert(outline.end(),
                       {address_of(*own), address_of(*all), static_cast<uint64_t>(bytes)});
      }
    }
    return outline;
  }

  /// Recording costs more than launching, so it waits until the same kernels come twice running.
  void replay(std::span<const Call> calls, Step& step) {
    if (calls.size() < 2 || timed_seconds_ != nullptr) return start(calls);
    send_arguments(calls, step.arguments);
    const std::vector<Launch> launches = launches_of(calls, step.arguments);
    Outline outline = outline_of(calls);
    if (outline != step.recorded && outline == step.latest) {
      step.graph = std::make_unique<cuda::LaunchGraph>(
          *driver_, stream_.own(), launches,
          [&](size_t index) { make_exchanges(calls[index], stream_.own()); });
      step.recorded = outline;
    }
    if (outline == step.recorded) {
      step.graph->replay(launches, stream_.current());
    } else {
      launch(calls, launches);
    }
    step.latest = std::move(outline);
  }

  std::shared_ptr<const cuda::Driver> driver_;
  cuda::Stream stream_;
  std::vector<Kernel> kernels_;
  Arguments arguments_;
  std::optional<cuda::Timer> timer_;  ///< From the first timing.
  double* timed_seconds_ = nullptr;   ///< While it is set, `start` adds its launches' time.
  std::string nccl_path_;
  std::optional<Nccl> nccl_;  ///< From the first exchange.
};

}  // namespace

std::shared_ptr<CudaCard> open_cuda(const std::string& driver_library,
                                    const std::string& nccl_library) {
  return std::make_shared<Card>(driver_library, nccl_library);
}

}  // namespace logos
