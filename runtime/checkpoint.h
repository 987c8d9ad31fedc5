// Models as Hugging Face stores them: a folder, which a hub name leads to.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "ir/checkpoint.h"

namespace logos {

/// `model` itself if it is a folder. A hub name ("owner/name") gives its folder in the standard
/// Hugging Face cache; if that is absent or incomplete, the `hf` client fills it, with its progress
/// on standard error. Anything else, a .gguf file too, is an Error.
std::filesystem::path find_model(const std::string& model);

/// The settings in config.json, and the weights in model.safetensors or in the shards of its index.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& folder);

/// The token ids that end a text: `eos_token_id` from generation_config.json, or else config.json.
std::vector<int64_t> end_tokens(const std::filesystem::path& folder);

}  // namespace logos
