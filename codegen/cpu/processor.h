// The processor that kernels are written for.
#pragma once

#include <cstdint>
#include <string>

namespace logos::cpu {

constexpr int64_t kCacheLine = 64;

/// The instructions that are available for int8 dot products.
enum class ByteProduct : uint8_t {
  Widened,    ///< With no instruction for it.
  Pairs,      ///< x86: pmaddubsw, and then pmaddwd.
  Vnni,       ///< x86: vpdpbusd.
  SignedDot,  ///< AArch64: sdot.
};

struct Processor {
  std::string triple;
  std::string name;      ///< As LLVM knows it.
  std::string features;  ///< "+avx2,-avx512f..."
  int lanes = 4;         ///< Reals in a vector.
  int registers = 16;    ///< Vector registers.
  ByteProduct byte_product = ByteProduct::Widened;
  bool has_bf16_dot = false;  ///< x86: vdpbf16ps, which takes a subnormal for zero.
  int64_t first_level_cache = 32 << 10;
  bool runs_here = true;

  /// Two vectors, which is what one load of BF16 weights decodes to.
  int panel_width() const { return 2 * lanes; }

  /// A quarter of the registers is left for a matrix multiplication's operands.
  int accumulators() const { return registers * 3 / 4; }
};

/// Describes the host if `arch` is empty or "native", and otherwise a generic processor such as
/// x86-64-v3.
Processor find_processor(const std::string& arch);

}  // namespace logos::cpu
