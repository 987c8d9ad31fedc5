// Metal text, compiled without Metal.
#pragma once

#include <string_view>

#include "codegen/llvm/toolchain.h"

namespace logos::simulate {

/// Runs clang on the text as it is, under a stand-in <metal_stdlib>, and leaves IR that the
/// simulator can load. What clang refuses is an Error.
IrModule compile_metal(std::string_view source);

}  // namespace logos::simulate
