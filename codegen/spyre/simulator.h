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

/// Starts simulator.py, which acts as the device: it owns the memory and runs the launches. If its
/// Python environment is missing, the Error says what to install.
Backend open_simulator(const Simulation& simulation);

}  // namespace logos::spyre
