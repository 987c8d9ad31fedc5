// Rewrites a GPU's LLVM IR to run on the host. Each GPU-specific operation becomes a call to the
// simulator.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "codegen/lanes/program.h"
#include "codegen/llvm/toolchain.h"
#include "codegen/simulate/warp.h"

namespace logos::simulate {

/// What retargeted code calls. Each function is given `state` first.
struct Hooks {
  void* state;
  std::byte* shared_memory;
  uint32_t (*task)(void* state);
  uint32_t (*thread)(void* state);
  void (*barrier)(void* state, uint32_t site);
  uint32_t (*shuffle_xor)(void* state, uint32_t site, uint32_t bits, uint32_t mask);
  void (*join_warp)(void* state, uint32_t site, WarpOp op, void* record);
  void (*read_fragments)(void* state, uint32_t site, WarpOp op, const std::byte* row,
                         uint32_t* words);
  void (*start_product)(void* state, uint32_t site, WarpgroupRecord* record);
  void (*commit_products)(void* state);
  void (*await_products)(void* state, uint32_t pending);
  void (*create_signal)(void* state, uint32_t signal);
  void (*destroy_signal)(void* state, uint32_t signal);
  void (*expect_bytes)(void* state, uint32_t signal, uint32_t bytes);
  void (*await_signal)(void* state, uint32_t signal, uint32_t phase);
  void (*start_box_copy)(void* state, uint32_t to, uintptr_t map, int32_t col, int32_t row,
                         uint32_t signal);
  void (*start_copy)(void* state, std::byte* to, const std::byte* from, uint32_t bytes);
  void (*commit_copies)(void* state);
  void (*await_copies)(void* state, uint32_t pending);
  void (*may_start_next)(void* state);
  void (*await_launches)(void* state);
  void (*prefetch)(void* state, const std::byte* address, uint32_t bytes);

  /// One of these comes before each load and store.
  using Check = void (*)(void* state, const std::byte* address, uint32_t bytes, uint32_t alignment);
  Check check_shared;
  Check check_read;
  Check check_write;
};

/// Runs one thread. In place of a tensor map, a kernel is given its number.
using Entry = void(std::byte* const* buffers, const int64_t* arguments);

std::string entry_name(const lanes::Program& program);

/// Takes IR for NVPTX, or Metal text compiled under the stand-in library. Adds an Entry for each
/// program.
void retarget(const IrModule& module, std::span<const lanes::Program> programs, const Hooks& hooks);

}  // namespace logos::simulate
