// A GGUF file under Hugging Face's names, so that one program serves both kinds of checkpoint.
#pragma once

#include <filesystem>
#include <memory>

#include "ir/checkpoint.h"

namespace logos {

/// The architecture's table in stdlib/gguf/ undoes what llama.cpp's converter did. What it leaves
/// alone keeps its own name. The setting "gguf.KEY" is the architecture's key, such as llama.KEY,
/// and the setting "gguf" is true.
std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& path);

}  // namespace logos
