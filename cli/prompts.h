// The texts that `generate` continues, from its options, from files or from a pipe.
#pragma once

#include "cli/arguments.h"

namespace logos::cli {

/// In the order given. None means a conversation on standard input.
std::vector<std::string> read_prompts(const Arguments& arguments);

}  // namespace logos::cli
