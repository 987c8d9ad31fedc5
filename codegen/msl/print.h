// Lanes programs as Metal Shading Language.
#pragma once

#include <span>
#include <string>

#include "codegen/lanes/program.h"

namespace logos::msl {

/// One self-contained source file. Each kernel takes its buffers from index 0, and then a struct
/// of its arguments, 64 bits each.
std::string print(std::span<const lanes::Program> programs);

}  // namespace logos::msl
