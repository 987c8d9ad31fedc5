// The processor that kernels are written for.
#pragma once

#include <string>

namespace logos::cpu {

struct Processor {
  std::string name;      ///< As LLVM knows it.
  std::string features;  ///< "+avx2,-avx512f..."
  int lanes = 4;         ///< Reals in a vector.
  int registers = 16;    ///< Vector registers.
  bool runs_here = true;

  /// Two vectors, which is what one load of BF16 weights decodes to.
  int panel_width() const { return 2 * lanes; }

  /// A quarter of the registers is left for a product's operands.
  int accumulators() const { return registers * 3 / 4; }
};

/// The host's if `arch` is empty or "native", or else one of the x86-64 levels.
Processor find_processor(const std::string& arch);

}  // namespace logos::cpu
