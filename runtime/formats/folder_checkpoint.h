// A model in a folder, as transformers saves one.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/checkpoint.h"

namespace logos {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";

/// The shards that the folder's index names, or else the one file. They need not be there.
std::set<std::string> weight_files(const std::filesystem::path& folder);

std::unique_ptr<Checkpoint> open_folder_checkpoint(const std::filesystem::path& folder);

std::vector<int64_t> folder_end_tokens(const std::filesystem::path& folder);

}  // namespace logos
