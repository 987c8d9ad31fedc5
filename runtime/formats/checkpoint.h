// A model's files: a Hugging Face folder, which a hub name leads to, or one GGUF file.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "ir/checkpoint.h"

namespace logos {

/// `model` itself if it is a folder or a GGUF file. A hub name, such as "owner/name:Q4_K_M", gives
/// its folder or file in the standard Hugging Face cache; if that is absent or incomplete, the `hf`
/// client fills it, with its progress on standard error. Anything else is an Error.
std::filesystem::path find_model(const std::string& model);

/// Downloads one more file of a model that `find_model` has found, if that is a hub name and the
/// cache lacks the file. False if it is still not known whether the model has one, as when offline.
bool seek_model_file(const std::string& model, const std::string& file);

/// A folder's settings are in config.json, and its weights in model.safetensors or in the shards of
/// its index.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& model);

/// The token ids that end a text. A folder's are `eos_token_id` from generation_config.json, or
/// else config.json.
std::vector<int64_t> end_tokens(const std::filesystem::path& model);

}  // namespace logos
