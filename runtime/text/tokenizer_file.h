// Reads tokenizer.json, or an older BERT's vocab.txt. Any stage that is not supported is refused.
#pragma once

#include <filesystem>

#include "runtime/text/tokenizer_rules.h"

namespace logos {

/// Also applies the tokenizer_config.json in the same folder.
TokenizerRules read_tokenizer_file(const std::filesystem::path& path);

}  // namespace logos
