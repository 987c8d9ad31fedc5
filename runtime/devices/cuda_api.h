// Declares the few parts of the CUDA driver's API that logosc uses, so that it builds without CUDA.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/devices/gpu.h"
#include "runtime/system/shared_library.h"

namespace logos::cuda {

using Status = int;        // CUresult
using Address = uint64_t;  // CUdeviceptr
using Handle = void*;      // CUcontext, CUmodule, CUfunction, CUstream, CUgraph...

/// CUDA 12.3, the first whose graphs let a launch start early.
inline constexpr int kLeastVersionForEarlyNodes = 12030;

/// The driver library and the GPU's primary context. Every resource that it returns keeps it alive.
class Driver : public std::enable_shared_from_this<Driver> {
 public:
  explicit Driver(const std::string& path);
  ~Driver() { release("cuDevicePrimaryCtxRelease_v2", device_); }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  int version() const { return version_; }
  int capability() const { return 10 * major_ + minor_; }
  int ordinal() const { return ordinal_; }
  std::string card_name() const;

  template <class... Arguments>
  Status call(const char* name, Arguments... arguments) const {
    enter();
    return library_.call(name, arguments...);
  }

  template <class... Arguments>
  void check(const char* name, Arguments... arguments) const {
    if (const Status status = call(name, arguments...); status != 0) fail(name, status);
  }

  /// For destructors, which can do nothing about a failure.
  template <class Resource>
  void release(const char* name, Resource resource) const noexcept {
    enter();
    if (void* address = library_.find(name)) {
      reinterpret_cast<Status (*)(Resource)>(address)(resource);
    }
  }

  std::string describe(Status status) const;

  /// Wraps a handle, and passes it to the driver function named `release` when the last copy is
  /// destroyed.
  std::shared_ptr<void> owned(Handle handle, const char* release) const;

  /// The module of this PTX.
  std::shared_ptr<void> compile(const std::string& text) const;

  std::shared_ptr<void> make_event(bool keeps_time) const;

 private:
  [[noreturn]] void fail(const char* name, Status status) const;

  /// The current context is per thread, and other libraries may change it, so every call sets it.
  void enter() const noexcept {
    if (context_ != nullptr) set_current_(context_);
  }

  SharedLibrary library_;
  Status (*set_current_)(Handle) = nullptr;
  Handle context_ = nullptr;
  int version_ = 0;
  int ordinal_ = 0;
  int device_ = 0;
  int major_ = 0;
  int minor_ = 0;
};

struct alignas(64) EncodedMap {  // CUtensorMap
  std::array<uint64_t, TensorMap::kBytes / sizeof(uint64_t)> words{};
  bool operator==(const EncodedMap&) const = default;
};

EncodedMap encode(const Driver& driver, const TensorMap& map, const Memory& buffer);

/// A kernel on a grid of one dimension.
struct Launch {
  Handle function = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  std::vector<uint64_t> parameters{};
  std::vector<EncodedMap> tensor_maps{};  ///< These follow the other parameters.
  bool may_start_early = false;

  /// Of the parameters, as the driver takes them.
  std::vector<const void*> addresses() const;

  bool operator==(const Launch&) const = default;
};

void enqueue(const Driver& driver, const Launch& launch, Handle stream);

}  // namespace logos::cuda
