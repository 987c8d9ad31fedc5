#include "cuda_driver.h"

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>

// Types and signatures as in cuda.h.
using CUresult = int;
using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUdevice_attribute = int;
using CUjit_option = int;
using CUcontext = struct CUctx_st*;
using CUmodule = struct CUmod_st*;
using CUfunction = struct CUfunc_st*;
using CUstream = struct CUstream_st*;

struct CUctx_st {};
struct CUfunc_st {
  std::string name;
};
struct CUmod_st {
  std::string text;
  std::list<CUfunc_st> functions;
};

extern "C" {
logos::StandInCard stand_in_card;
}

namespace {

constexpr CUresult kInvalidValue = 1;
constexpr CUresult kInvalidContext = 201;
constexpr CUresult kNotFound = 500;

logos::StandInCard& card = stand_in_card;
CUctx_st primary_context;
CUcontext current_context = nullptr;

CUresult outcome(const char* call) { return card.failing_call == call ? card.failure : 0; }

/// Does `work` if there is a context and the call is not meant to fail.
template <class Work>
CUresult in_context(const char* call, const Work& work) {
  if (current_context == nullptr || card.contexts == 0) return kInvalidContext;
  if (outcome(call) == 0) work();
  return outcome(call);
}

void* host(CUdeviceptr address) { return std::bit_cast<void*>(address); }

}  // namespace

extern "C" {

CUresult cuInit(unsigned flags) { return flags != 0 ? kInvalidValue : outcome(__func__); }

CUresult cuDriverGetVersion(int* version) {
  *version = card.driver_version;
  return 0;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == 2 ? "out of memory" : error == 100 ? "no CUDA-capable device" : nullptr;
  return *text == nullptr ? kInvalidValue : 0;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return 0;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  *value = card.capability;
  return attribute == 75 ? 0 : kInvalidValue;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  *context = &primary_context;
  ++card.contexts;
  return 0;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice /*device*/) {
  if (--card.contexts == 0) current_context = nullptr;
  return 0;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  return 0;
}

CUresult cuCtxSynchronize() {
  return in_context(__func__, [] { card.finished_launches = card.launches.size(); });
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  if (bytes == 0) return kInvalidValue;
  return in_context(__func__, [&] {
    *address = std::bit_cast<CUdeviceptr>(std::memset(std::malloc(bytes), 0xab, bytes));
    ++card.allocations;
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return in_context(__func__, [&] {
    std::free(host(address));
    --card.allocations;
  });
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char byte, size_t bytes) {
  return in_context(__func__, [&] { std::memset(host(to), byte, bytes); });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) {
  return in_context(__func__, [&] { std::memcpy(host(to), from, bytes); });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) {
  return in_context(__func__, [&] { std::memcpy(to, host(from), bytes); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  if (outcome(__func__) != 0 && count == 2 && options[0] == 5 && options[1] == 6) {
    std::snprintf(static_cast<char*>(values[0]), std::bit_cast<size_t>(values[1]), "line 1: bad");
  }
  return in_context(__func__, [&] {
    *module = new CUmod_st{static_cast<const char*>(image), {}};
    ++card.modules;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context(__func__, [&] {
    delete module;
    --card.modules;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (module->text.find(std::string(".entry ") + name + "(") == std::string::npos) return kNotFound;
  return in_context(__func__,
                    [&] { *function = &module->functions.emplace_back(CUfunc_st{name}); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream /*stream*/, void** parameters, void** extra) {
  const bool is_flat = grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1;
  if (grid_x == 0 || !is_flat || shared_bytes != 0 || extra != nullptr) return kInvalidValue;
  return in_context(__func__, [&] {
    card.launches.push_back({function->name, grid_x, block_x, {}});
    for (int index = 0; index < card.parameters; ++index) {
      card.launches.back().parameters.push_back(*static_cast<uint64_t*>(parameters[index]));
    }
  });
}

}  // extern "C"
