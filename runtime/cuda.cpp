#include "runtime/cuda.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "ir/diagnostic.h"

namespace logos {
namespace {

// The little of cuda.h that is used, so that building needs no CUDA.
using Status = int;                   // CUresult
using Address = uint64_t;             // CUdeviceptr
using Handle = void*;                 // CUcontext, CUmodule, CUfunction, CUstream
constexpr int kCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kErrorLog = 5;          // CU_JIT_ERROR_LOG_BUFFER
constexpr int kErrorLogBytes = 6;     // CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
using LaunchKernel = Status (*)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                unsigned, Handle, void**, void**);

/// CUDA 12.0, the first that reads PTX 8.0.
constexpr int kLeastDriverVersion = 12000;
constexpr int kLeastCapability = 8;

Error unusable(std::string_view reason) {
  return Error(fmt::format("{}; --simulate runs the PTX kernels on this machine's CPU", reason));
}

/// The library, and the card's primary context. Memory keeps it alive.
class Driver {
 public:
  // The library is never closed: it has threads of its own.
  explicit Driver(const std::string& path) : library_(dlopen(path.c_str(), RTLD_NOW)) {
    if (library_ == nullptr) throw unusable(fmt::format("there is no CUDA driver ({})", dlerror()));

    int version = 0;
    check("cuDriverGetVersion", &version);
    if (version < kLeastDriverVersion) {
      throw unusable(fmt::format("the driver is for CUDA {}.{}, and 12.0 is needed", version / 1000,
                                 version % 1000 / 10));
    }
    if (const Status status = call("cuInit", 0U); status != 0) {
      throw unusable("CUDA cannot start: " + describe(status));
    }
    check("cuDeviceGet", &device_, 0);
    int capability = 0;
    check("cuDeviceGetAttribute", &capability, kCapabilityMajor, device_);
    if (capability < kLeastCapability) {
      throw unusable(
          fmt::format("the card has compute capability {}, and 8 is needed", capability));
    }
    Handle context = nullptr;
    check("cuDevicePrimaryCtxRetain", &context, device_);
    check("cuCtxSetCurrent", context);
  }

  ~Driver() { release("cuDevicePrimaryCtxRelease_v2", device_); }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  void* symbol(const char* name) const {
    void* address = dlsym(library_, name);
    if (address == nullptr) throw Error(fmt::format("the CUDA driver lacks {}", name));
    return address;
  }

  /// The arguments' types must be exactly those of the function's parameters.
  template <class... Arguments>
  Status call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Status (*)(Arguments...)>(symbol(name))(arguments...);
  }

  template <class... Arguments>
  void check(const char* name, Arguments... arguments) const {
    check_status(name, call(name, arguments...));
  }

  void check_status(const char* name, Status status) const {
    if (status != 0) throw Error(fmt::format("{} failed: {}", name, describe(status)));
  }

  /// For destructors, which can do nothing about a failure.
  template <class Resource>
  void release(const char* name, Resource resource) const noexcept {
    if (void* address = dlsym(library_, name)) {
      reinterpret_cast<Status (*)(Resource)>(address)(resource);
    }
  }

  std::string describe(Status status) const {
    const char* text = nullptr;
    call("cuGetErrorString", status, &text);
    return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown error", status);
  }

 private:
  void* library_;
  int device_ = 0;
};

Address address_of(const Memory& memory) { return std::bit_cast<Address>(memory.address.get()); }

/// Everything goes through the default stream, which keeps it in order.
class Card : public Gpu {
 public:
  explicit Card(const std::string& path)
      : driver_(std::make_shared<Driver>(path)),
        launch_kernel_(reinterpret_cast<LaunchKernel>(driver_->symbol("cuLaunchKernel"))) {}

  Memory allocate(int64_t bytes) override {
    Memory memory = allocate_scratch(bytes);
    driver_->check("cuMemsetD8_v2", address_of(memory), uint8_t{0}, static_cast<size_t>(bytes));
    return memory;
  }

  Memory allocate_scratch(int64_t bytes) override {
    Address address = 0;
    const Status status = driver_->call("cuMemAlloc_v2", &address, std::max<size_t>(bytes, 1));
    if (status != 0) {
      throw Error(
          fmt::format("the card cannot give {} bytes: {}", bytes, driver_->describe(status)));
    }
    const auto free = [driver = driver_, address](std::byte*) {
      driver->release("cuMemFree_v2", address);
    };
    return {{std::bit_cast<std::byte*>(address), free}, bytes};
  }

  void write(const Memory& memory, std::span<const std::byte> data) override {
    driver_->check("cuMemcpyHtoD_v2", address_of(memory), static_cast<const void*>(data.data()),
                   data.size());
  }

  void read(const Memory& memory, std::span<std::byte> data) override {
    driver_->check("cuMemcpyDtoH_v2", static_cast<void*>(data.data()), address_of(memory),
                   data.size());
  }

  std::vector<KernelHandle> load(const std::string& text,
                                 std::span<const GpuEntry> entries) override {
    const std::shared_ptr<void> module = compile(text);
    std::vector<KernelHandle> handles;
    for (const GpuEntry& entry : entries) {
      Handle function = nullptr;
      driver_->check("cuModuleGetFunction", &function, module.get(), entry.name.c_str());
      handles.push_back(static_cast<KernelHandle>(kernels_.size()));
      kernels_.push_back({module, function, entry});
    }
    return handles;
  }

  void run(std::span<const Call> calls) override {
    for (const Call& call : calls) {
      if (call.tasks > 0) launch(call);
    }
    driver_->check("cuCtxSynchronize");
  }

 private:
  struct Kernel {
    std::shared_ptr<void> module;
    Handle function;
    GpuEntry entry;
  };

  std::shared_ptr<void> compile(const std::string& text) const {
    std::array<char, 4096> log{};
    std::array options{kErrorLog, kErrorLogBytes};
    std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
    Handle module = nullptr;
    const Status status =
        driver_->call("cuModuleLoadDataEx", &module, static_cast<const void*>(text.c_str()),
                      unsigned{options.size()}, options.data(), values.data());
    if (status != 0) {
      throw Error(fmt::format("the CUDA driver refuses the kernels: {}\n{}",
                              driver_->describe(status), log.data()));
    }
    return {module, [driver = driver_](Handle old) { driver->release("cuModuleUnload", old); }};
  }

  void launch(const Call& call) {
    const Kernel& kernel = kernels_[call.kernel];
    if (call.tasks > INT32_MAX) {
      throw Error(
          fmt::format("{} has {} tasks, more than a grid holds", kernel.entry.name, call.tasks));
    }
    values_.clear();
    for (const Memory* buffer : call.buffers) values_.push_back(address_of(*buffer));
    values_.insert(values_.end(), call.arguments.begin(), call.arguments.end());
    parameters_.clear();
    for (uint64_t& value : values_) parameters_.push_back(&value);

    const auto blocks = static_cast<unsigned>(call.tasks);
    const auto threads = static_cast<unsigned>(kernel.entry.threads);
    const unsigned dynamic_shared_bytes = 0;
    Handle default_stream = nullptr;
    void** no_extras = nullptr;
    const Status status =
        launch_kernel_(kernel.function, blocks, 1U, 1U, threads, 1U, 1U, dynamic_shared_bytes,
                       default_stream, parameters_.data(), no_extras);
    driver_->check_status("cuLaunchKernel", status);
  }

  std::shared_ptr<const Driver> driver_;
  LaunchKernel launch_kernel_;
  std::vector<Kernel> kernels_;
  // The driver copies a launch's parameters, so every launch reuses this storage.
  std::vector<uint64_t> values_;
  std::vector<void*> parameters_;
};

}  // namespace

std::shared_ptr<Gpu> open_cuda(const std::string& driver_library) {
  return std::make_shared<Card>(driver_library);
}

}  // namespace logos
