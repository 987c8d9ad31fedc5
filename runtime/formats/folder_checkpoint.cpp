#include "runtime/formats/folder_checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "runtime/formats/harmless_settings.h"
#include "runtime/formats/quantized/methods.h"
#include "runtime/system/files.h"
#include "runtime/system/json.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestSetting = 16;
constexpr const char* kQuantization = "quantization_config";

/// For each weight, the file that holds it. Empty unless the model is in shards.
std::map<std::string, std::string> shard_of_each_weight(const fs::path& folder) {
  const fs::path path = folder / kIndexFile;
  if (fs::exists(folder / kWeightsFile) || !fs::exists(path)) return {};
  const Json index = read_json_object(path);
  const Json& weight_map = member(index, "weight_map");
  if (!weight_map.is_object() || weight_map.empty()) throw file_error(path, "has no weight_map");

  std::map<std::string, std::string> shards;
  for (const auto& [name, json] : weight_map.items()) {
    const std::string file = json.is_string() ? json.get<std::string>() : "";
    if (file.empty() || fs::path(file).has_parent_path()) {
      throw file_error(path, fmt::format("names no file in its folder for the tensor {:?}", name));
    }
    shards[name] = file;
  }
  return shards;
}

StoredTensors map_weights(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile)) return map_safetensors(folder / kWeightsFile);
  if (!fs::exists(folder / kIndexFile)) {
    throw file_error(folder,
                     fmt::format("holds neither {} nor {}; only safetensors weights are read",
                                 kWeightsFile, kIndexFile));
  }
  std::map<std::string, StoredTensors> shards;
  StoredTensors weights;
  for (const auto& [name, file] : shard_of_each_weight(folder)) {
    const fs::path path = folder / file;
    if (!shards.contains(file)) {
      if (std::error_code unreachable; !fs::exists(path, unreachable)) {
        throw file_error(path,
                         fmt::format("this shard is missing; it holds the tensor {:?}", name));
      }
      shards[file] = map_safetensors(path);
    }
    if (!shards[file].contains(name)) {
      throw file_error(path,
                       fmt::format("lacks the tensor {:?} that {} puts there", name, kIndexFile));
    }
    weights[name] = shards[file][name];
  }
  return weights;
}

bool is_absent(const Json& json) { return json.is_null() || (json.is_object() && json.empty()); }

/// Adds the paths of the values within `object`, each after `prefix`.
void add_setting_names(const Json& object, const std::string& prefix, int depth,
                       std::vector<std::string>& names) {
  const bool is_configuration = prefix.empty() || prefix == "text_config.";
  for (const auto& [key, value] : object.items()) {
    if (is_absent(value) || (is_configuration && is_harmless_in_config(key))) continue;
    if (is_configuration && key == kQuantization) continue;  // The loader has accounted for it.
    if (value.is_object() && !value.contains(kNotFinite) && depth < kDeepestSetting) {
      add_setting_names(value, prefix + key + '.', depth + 1, names);
    } else {
      names.push_back(prefix + key);
    }
  }
}

class FolderCheckpoint final : public Checkpoint {
 public:
  explicit FolderCheckpoint(const fs::path& folder)
      : config_path_(folder / kConfigFile), config_(read_settings(config_path_)) {
    StoredTensors stored = map_weights(folder);
    for (const Json* settings : {&std::as_const(config_), &member(config_, "text_config")}) {
      const Json& quantization = member(*settings, kQuantization);
      if (is_absent(quantization)) continue;
      take_quantized_weights(quantization, config_path_, stored, quantized_);
      break;
    }
    for (const auto& [name, tensor] : stored) plain_[name] = tensor.read();
  }

  std::optional<Tensor> weight(const std::string& name) const override {
    if (const auto plain = plain_.find(name); plain != plain_.end()) return plain->second;
    return quantized_.weight(name);
  }

  std::vector<std::string> weight_names() const override {
    std::vector<std::string> names = quantized_.names();
    for (const auto& [name, tensor] : plain_) names.push_back(name);
    std::ranges::sort(names);
    return names;
  }

  std::optional<Setting> setting(const std::string& path) const override {
    const Json* json = find(path);
    if (json == nullptr || is_absent(*json)) return std::nullopt;
    return to_setting(*json, path, 0);
  }

  bool is_null(const std::string& path) const override {
    const Json* json = find(path);
    return json != nullptr && json->is_null();
  }

  std::vector<std::string> setting_names() const override {
    std::vector<std::string> names;
    add_setting_names(config_, "", 0, names);
    return names;
  }

 private:
  const Json* find(const std::string& path) const {
    const Json* json = &config_;
    std::istringstream keys(path);
    for (std::string key; std::getline(keys, key, '.');) {
      if (!json->contains(key)) return nullptr;
      json = &member(*json, key);
    }
    return json;
  }

  Setting to_setting(const Json& json, const std::string& path, int depth) const {
    if (const Json& word = member(json, kNotFinite); word.is_string()) {
      return {std::strtod(word.get<std::string>().c_str(), nullptr)};
    }
    if (json.is_null() || depth > kDeepestSetting) {
      throw file_error(config_path_, fmt::format("the list {} holds a null, or is nested more than "
                                                 "{} deep",
                                                 path, kDeepestSetting));
    }
    if (json.is_object()) return {true};
    if (json.is_boolean()) return {json.get<bool>()};
    if (json.is_string()) return {json.get<std::string>()};
    if (json.is_number()) {
      const bool wraps = json.is_number_unsigned() && json.get<int64_t>() < 0;
      if (json.is_number_float() || wraps) return {json.get<double>()};
      return {json.get<int64_t>()};
    }
    std::vector<Setting> items;
    for (const Json& item : json) items.push_back(to_setting(item, path, depth + 1));
    return {std::move(items)};
  }

  fs::path config_path_;
  Json config_;
  TensorsByName plain_;
  QuantizedWeights quantized_;
};

}  // namespace

std::set<std::string> weight_files(const fs::path& folder) {
  std::set<std::string> files;
  for (const auto& [name, file] : shard_of_each_weight(folder)) files.insert(file);
  if (files.empty()) files.insert(kWeightsFile);
  return files;
}

std::unique_ptr<Checkpoint> open_folder_checkpoint(const fs::path& folder) {
  return std::make_unique<FolderCheckpoint>(folder);
}

std::vector<int64_t> folder_end_tokens(const fs::path& folder) {
  for (const fs::path& path : {folder / kGenerationConfigFile, folder / kConfigFile}) {
    if (!fs::exists(path)) continue;
    const Json settings = read_settings(path);
    const bool is_nested = member(settings, "eos_token_id").is_null();
    const Json& given =
        member(is_nested ? member(settings, "text_config") : settings, "eos_token_id");
    if (given.is_null()) continue;
    std::vector<int64_t> ids;
    for (const Json& id : given) {  // A lone number iterates as a list of one.
      if (!id.is_number_integer()) throw file_error(path, "eos_token_id must hold token ids");
      ids.push_back(id.get<int64_t>());
    }
    return ids;
  }
  return {};
}

}  // namespace logos
