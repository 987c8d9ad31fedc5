// How a model's publisher says that it should generate: a folder's generation_config.json, or a
// GGUF file's general.sampling keys. These are the defaults of the user's options.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace logos {

inline constexpr int64_t kDefaultMaxTokens = 256;

/// What the user asks for. The values have been checked.
struct SamplingOptions {
  std::optional<double> temperature{};
  std::optional<int64_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  std::optional<double> repetition_penalty{};
};

class GenerationConfig {
 public:
  /// That of a model that says nothing: greedy, for at most `kDefaultMaxTokens`.
  GenerationConfig() = default;

  /// `model` is a folder or a GGUF file.
  explicit GenerationConfig(const std::filesystem::path& model);

  /// `given`, completed from this. A key that would change the tokens and that logosc cannot honour
  /// is an Error.
  op::Sample sampling(const SamplingOptions& given) const;

  /// The most tokens to add to a prompt of this length, if the user does not say.
  int64_t max_tokens(int64_t prompt_length) const;

 private:
  struct Entry {
    std::string key;  ///< As the file spells it.
    double number;    ///< A Bool is 0 or 1, and anything else that is no number is NaN.
  };

  void read_folder(const std::filesystem::path& folder);
  void read_gguf();

  /// The setting's number, which `is_valid` must accept, or else `otherwise`.
  double number(std::string_view name, double otherwise, bool (*is_valid)(double)) const;
  Error refusal(std::string_view fault) const;

  std::filesystem::path file_;
  std::map<std::string, Entry, std::less<>> entries_;  ///< By transformers' names.
};

/// Whether `key` is one of generation_config.json's, which older models keep in config.json.
bool is_generation_key(std::string_view key);

}  // namespace logos
