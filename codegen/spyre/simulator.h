// Runs the printed kernels on the host, in Triton's interpreter or in IBM's ktir_cpu.
#pragma once

#include "codegen/target.h"

namespace logos::spyre {

enum class Form : uint8_t { Triton, Ktir };

struct Simulation {
  Form form;
  int cores;
  bool last_core_first;
};

/// Starts simulator.py, which plays the card: it owns the memory and runs the launches. Throws an
/// Error that says what to install if its Python is missing.
Backend open_simulator(const Simulation& simulation);

}  // namespace logos::spyre
