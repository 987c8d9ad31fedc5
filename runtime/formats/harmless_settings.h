// The keys of a checkpoint that leave every family's arithmetic alone, so that no program has to
// read or dismiss them. A key that is harmless in some families only is for their programs.
#pragma once

#include <string_view>

namespace logos {

/// `key` is of config.json, or of its text_config.
bool is_harmless_in_config(std::string_view key);

/// `key` is what follows the architecture's name, as "block_count" in "llama.block_count".
bool is_harmless_in_gguf(std::string_view key);

}  // namespace logos
