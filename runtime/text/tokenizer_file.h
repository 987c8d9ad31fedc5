// What tokenizer.json says, once it is checked to be a BPE tokenizer that we can honour.
#pragma once

#include <filesystem>

#include "runtime/text/tokenizer_rules.h"

namespace logos {

/// With the changes that the tokenizer_config.json beside it makes.
TokenizerRules read_tokenizer_file(const std::filesystem::path& path);

}  // namespace logos
