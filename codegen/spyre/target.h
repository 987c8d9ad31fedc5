// The target for IBM's Spyre: Spyre-aware Triton and KTIR, and their interpreters.
#pragma once

#include "codegen/target.h"

namespace logos::spyre {

Target target();

}  // namespace logos::spyre
