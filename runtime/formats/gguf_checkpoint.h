// A GGUF file under Hugging Face's names, so that one program serves both kinds of checkpoint.
#pragma once

#include <filesystem>
#include <memory>

#include "ir/checkpoint.h"

namespace logos {

/// Only names change: no weight is rearranged. What has no such name keeps its own, and
/// "gguf.KEY" is the architecture's key, such as llama.KEY. The setting "gguf" is true.
std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& path);

}  // namespace logos
