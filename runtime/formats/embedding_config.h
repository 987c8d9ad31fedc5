// How a text becomes one vector, as a checkpoint's sentence-transformers files say.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace logos {

inline constexpr const char* kModulesFile = "modules.json";
inline constexpr const char* kEncoderConfigFile = "sentence_bert_config.json";
inline constexpr const char* kSentenceConfigFile = "config_sentence_transformers.json";

enum class Pooling : uint8_t { First, Max, Mean, SumOverRoot, WeightedMean, Last };

/// The defaults are sentence-transformers' for a checkpoint that has none of its files.
struct EmbeddingConfig {
  bool is_stated = false;
  std::string prompt;  ///< Goes before each text.
  bool lowercases = false;
  std::optional<int64_t> most_tokens;
  std::vector<Pooling> poolings{Pooling::Mean};  ///< Their vectors stand side by side.
  bool normalizes = false;
};

/// A module or a setting that would change the vectors in another way is an Error that names it.
EmbeddingConfig read_embedding_config(const std::filesystem::path& folder);

/// The files that go with the folder's modules.json, if it has one. They need not be there.
std::vector<std::string> files_of_modules(const std::filesystem::path& folder);

}  // namespace logos
