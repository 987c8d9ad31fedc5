#include "runtime/formats/embedding_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "runtime/system/files.h"
#include "runtime/system/json.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

struct PoolingName {
  Pooling pooling;
  std::string_view name;
  std::string_view older_key;
};

/// In the order in which the older keys' vectors are joined.
constexpr auto kPoolings = std::to_array<PoolingName>({
    {Pooling::First, "cls", "pooling_mode_cls_token"},
    {Pooling::Max, "max", "pooling_mode_max_tokens"},
    {Pooling::Mean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::SumOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Pooling::Last, "lasttoken", "pooling_mode_lasttoken"},
});

Error unsupported(std::string_view key, const Json& value) {
  return Error(fmt::format("{} = {} is not supported", key, value.dump()));
}

/// Runs `read`, and puts the file's name before its faults.
template <class Read>
void blaming(const fs::path& path, const Read& read) {
  try {
    read();
  } catch (const Error& fault) {
    throw file_error(path, fault.message());
  } catch (const Json::exception& fault) {
    throw file_error(
        path, fmt::format("is not as sentence-transformers writes it: {}", reason_of(fault)));
  }
}

template <class Read>
void if_present(const fs::path& path, const Read& read) {
  if (!fs::exists(path)) return;
  const Json json = read_settings(path);
  blaming(path, [&] { read(json); });
}

/// The folders of the Pooling module, and of the Normalize module if there is one.
struct Modules {
  fs::path pooling;
  std::optional<fs::path> normalize;
};

Modules read_modules(const fs::path& path) {
  const std::string text = read_text_file(path);
  refuse_placeholder(path, text);
  Modules modules;
  blaming(path, [&] {
    constexpr std::array<std::string_view, 3> kOrder{".Transformer", ".Pooling", ".Normalize"};
    const Json list = Json::parse(text);
    for (size_t place = 0; place < list.size(); ++place) {
      const auto type = list.at(place).at("type").get<std::string>();
      if (place >= kOrder.size() || !type.starts_with("sentence_transformers.") ||
          !type.ends_with(kOrder[place])) {
        throw Error(
            fmt::format("the module {} is not supported there; logosc runs a Transformer, "
                        "a Pooling and at most a Normalize",
                        type));
      }
      const fs::path within = list.at(place).at("path").get<std::string>();
      const bool is_plain = within == within.filename() && within != "..";
      if (place == 0 ? !within.empty() : !is_plain) throw unsupported("path", within.string());
      if (place == 1) modules.pooling = within;
      if (place == 2) modules.normalize = within;
    }
    if (list.size() < 2) throw Error("has no Pooling module, so it gives no vector for a text");
  });
  return modules;
}

int64_t length_of(const char* key, const Json& length) {
  if (!length.is_number() || length < 1) throw unsupported(key, length);
  // transformers writes 1e30 for no limit.
  return static_cast<int64_t>(std::min(length.get<double>(), 1e9));
}

void read_tokenizer_config(const Json& json, EmbeddingConfig& config) {
  if (member(json, "truncation_side") == "left") throw unsupported("truncation_side", "left");
  if (const Json& length = member(json, "model_max_length"); !length.is_null()) {
    config.most_tokens = length_of("model_max_length", length);
  }
}

void read_encoder_config(const Json& json, EmbeddingConfig& config) {
  const Json usual{
      {"transformer_task", "feature-extraction"},
      {"module_output_name", "token_embeddings"},
      {"modality_config",
       {{"text", {{"method", "forward"}, {"method_output_name", "last_hidden_state"}}}}}};
  for (const auto& [key, value] : json.items()) {
    if (value.empty() || value == member(usual, key) || key == "unpad_inputs") continue;
    if (key == "max_seq_length") {
      config.most_tokens = length_of("max_seq_length", value);
    } else if (key == "do_lower_case") {
      config.lowercases = value.get<bool>();
    } else {
      throw unsupported(key, value);
    }
  }
}

void read_sentence_config(const Json& json, EmbeddingConfig& config) {
  if (const Json& width = member(json, "truncate_dim"); !width.is_null()) {
    throw unsupported("truncate_dim", width);
  }
  if (const Json& name = member(json, "default_prompt_name"); !name.is_null()) {
    config.prompt = json.at("prompts").at(name.get<std::string>()).get<std::string>();
  }
}

void read_pooling(const Json& json, EmbeddingConfig& config) {
  for (const auto& [key, value] : json.items()) {
    const bool is_known = key.ends_with("embedding_dimension") || key == "pooling_mode" ||
                          std::ranges::count(kPoolings, key, &PoolingName::older_key) != 0 ||
                          (key == "include_prompt" && (value == true || config.prompt.empty()));
    if (!is_known) throw unsupported(key, value);
  }
  std::vector<Pooling> poolings;
  const Json& modes = member(json, "pooling_mode");
  for (const Json& mode : modes) {  // A single text is its own list.
    const auto found = std::ranges::find(kPoolings, mode.get<std::string>(), &PoolingName::name);
    if (found == kPoolings.end()) throw unsupported("pooling_mode", mode);
    poolings.push_back(found->pooling);
  }
  for (const PoolingName& each : kPoolings) {
    if (modes.is_null() && member(json, each.older_key) == true) poolings.push_back(each.pooling);
  }
  if (!poolings.empty()) config.poolings = std::move(poolings);
}

void check_normalize(const Json& json) {
  for (const auto& [key, value] : json.items()) {
    if (!value.is_null() && value != "sentence_embedding") throw unsupported(key, value);
  }
}

}  // namespace

EmbeddingConfig read_embedding_config(const fs::path& folder) {
  EmbeddingConfig config;
  if_present(folder / "tokenizer_config.json",
             [&](const Json& json) { read_tokenizer_config(json, config); });
  config.is_stated = fs::exists(folder / kModulesFile);
  if (!config.is_stated) return config;

  const Modules modules = read_modules(folder / kModulesFile);
  if_present(folder / kEncoderConfigFile,
             [&](const Json& json) { read_encoder_config(json, config); });
  if_present(folder / kSentenceConfigFile,
             [&](const Json& json) { read_sentence_config(json, config); });
  const fs::path pooling_file = folder / modules.pooling / "config.json";
  const Json pooling = read_settings(pooling_file);
  blaming(pooling_file, [&] { read_pooling(pooling, config); });
  config.normalizes = modules.normalize.has_value();
  if (modules.normalize) if_present(folder / *modules.normalize / "config.json", check_normalize);
  return config;
}

std::vector<std::string> files_of_modules(const fs::path& folder) {
  if (!fs::exists(folder / kModulesFile)) return {};
  return {kEncoderConfigFile, kSentenceConfigFile,
          read_modules(folder / kModulesFile).pooling / "config.json"};
}

}  // namespace logos
