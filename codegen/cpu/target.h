// The CPU: the host's cores, through LLVM.
#pragma once

#include "codegen/target.h"

namespace logos::cpu {

Target target();

}  // namespace logos::cpu
