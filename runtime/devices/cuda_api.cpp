#include "runtime/devices/cuda_api.h"

#include <fmt/format.h>

#include <array>
#include <bit>

#include "ir/diagnostic.h"
#include "runtime/ranks.h"

namespace logos::cuda {
namespace {

constexpr int kCapabilityMajor = 75;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
constexpr int kErrorLog = 5;          // CU_JIT_ERROR_LOG_BUFFER
constexpr int kErrorLogBytes = 6;     // CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
constexpr int kMayStartEarly = 6;     // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
constexpr unsigned kKeepsNoTime = 2;  // CU_EVENT_DISABLE_TIMING

struct LaunchAttribute {  // CUlaunchAttribute
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {  // CUlaunchConfig
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// CUDA 12.0, the first that reads PTX 8.0.
constexpr int kLeastDriverVersion = 12000;
constexpr int kLeastCapability = 8;
constexpr int kLongestName = 256;

Error unusable(std::string_view reason) {
  return Error(fmt::format("{}; --simulate runs the PTX kernels on this machine's CPU", reason));
}

SharedLibrary load_driver(const std::string& path) {
  try {
    return {path, "there is no CUDA driver"};
  } catch (const Error& error) {
    throw unusable(error.message());
  }
}

}  // namespace

Driver::Driver(const std::string& path) : library_(load_driver(path)) {
  check("cuDriverGetVersion", &version_);
  if (version_ < kLeastDriverVersion) {
    throw unusable(fmt::format("the driver is for CUDA {}.{}, and 12.0 is needed", version_ / 1000,
                               version_ % 1000 / 10));
  }
  if (const Status status = call("cuInit", 0U); status != 0) {
    throw unusable("CUDA cannot start: " + describe(status));
  }
  // A launcher may show each rank all of the machine's GPUs, or only its own.
  int cards = 0;
  check("cuDeviceGetCount", &cards);
  if (cards > 1 && ranks().count_here > cards) {
    throw Error(fmt::format("this machine has {} ranks and {} GPUs; each rank needs its own",
                            ranks().count_here, cards));
  }
  ordinal_ = cards > 1 ? ranks().index_here : 0;
  check("cuDeviceGet", &device_, ordinal_);
  check("cuDeviceGetAttribute", &major_, kCapabilityMajor, device_);
  check("cuDeviceGetAttribute", &minor_, kCapabilityMinor, device_);
  if (major_ < kLeastCapability) {
    throw unusable(fmt::format("the GPU has compute capability {}, and 8 is needed", major_));
  }
  set_current_ = library_.function<Status(Handle)>("cuCtxSetCurrent");
  check("cuDevicePrimaryCtxRetain", &context_, device_);
}

std::string Driver::card_name() const {
  std::string name(kLongestName, '\0');
  check("cuDeviceGetName", name.data(), kLongestName, device_);
  return name.substr(0, name.find('\0'));
}

std::string Driver::describe(Status status) const {
  const char* text = nullptr;
  call("cuGetErrorString", status, &text);
  return fmt::format("{} (CUDA error {})", text != nullptr ? text : "unknown error", status);
}

void Driver::fail(const char* name, Status status) const {
  throw Error(fmt::format("{} failed: {}", name, describe(status)));
}

std::shared_ptr<void> Driver::owned(Handle handle, const char* release) const {
  return {handle,
          [driver = shared_from_this(), release](Handle old) { driver->release(release, old); }};
}

std::shared_ptr<void> Driver::compile(const std::string& text) const {
  std::array<char, 4096> log{};
  std::array options{kErrorLog, kErrorLogBytes};
  std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
  Handle module = nullptr;
  const Status status = call("cuModuleLoadDataEx", &module, static_cast<const void*>(text.c_str()),
                             unsigned{options.size()}, options.data(), values.data());
  if (status != 0) {
    throw Error(
        fmt::format("the CUDA driver refuses the kernels: {}\n{}", describe(status), log.data()));
  }
  return owned(module, "cuModuleUnload");
}

std::shared_ptr<void> Driver::make_event(bool keeps_time) const {
  Handle event = nullptr;
  check("cuEventCreate", &event, keeps_time ? 0U : kKeepsNoTime);
  return owned(event, "cuEventDestroy_v2");
}

EncodedMap encode(const Driver& driver, const TensorMap& map, const Memory& buffer) {
  constexpr int kSixteenBits = 1;  // CU_TENSOR_MAP_DATA_TYPE_UINT16
  constexpr int kSwizzle = 3;      // CU_TENSOR_MAP_SWIZZLE_128B
  constexpr int kWholeLines = 2;   // CU_TENSOR_MAP_L2_PROMOTION_L2_128B
  const std::array shape{map.cols, map.rows_in(buffer)};
  const int64_t row_bytes = 2 * map.row_stride;
  const std::array<uint32_t, 2> box{TensorMap::kBoxCols, static_cast<uint32_t>(map.box_rows)};
  const std::array<uint32_t, 2> steps{1, 1};
  EncodedMap encoded;
  driver.check("cuTensorMapEncodeTiled", &encoded, kSixteenBits, uint32_t{shape.size()},
               buffer.address.get(), shape.data(), &row_bytes, box.data(), steps.data(),
               /*interleave=*/0, kSwizzle, kWholeLines, /*fills with NaN=*/0);
  return encoded;
}

std::vector<const void*> Launch::addresses() const {
  std::vector<const void*> all;
  all.reserve(parameters.size());
  for (const uint64_t& parameter : parameters) all.push_back(&parameter);
  for (const EncodedMap& map : tensor_maps) all.push_back(&map);
  return all;
}

void enqueue(const Driver& driver, const Launch& launch, Handle stream) {
  const LaunchAttribute early{kMayStartEarly, {1}};
  const LaunchConfig config{.grid = {launch.blocks, 1, 1},
                            .block = {launch.threads, 1, 1},
                            .shared_bytes = launch.shared_bytes,
                            .stream = stream,
                            .attributes = &early,
                            .attribute_count = launch.may_start_early ? 1U : 0U};
  void** no_extras = nullptr;
  driver.check("cuLaunchKernelEx", &config, launch.function, launch.addresses().data(), no_extras);
}

}  // namespace logos::cuda
