// Apple's GPUs, through Metal Shading Language.
#pragma once

#include "codegen/target.h"

namespace logos::msl {

Target target();

}  // namespace logos::msl
