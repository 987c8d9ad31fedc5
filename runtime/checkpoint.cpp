#include "runtime/checkpoint.h"

#include <fmt/format.h>

#include <cstdlib>
#include <set>
#include <sstream>

#include "runtime/files.h"
#include "runtime/gguf_checkpoint.h"
#include "runtime/gguf_tokenizer.h"
#include "runtime/json.h"
#include "runtime/loaded_checkpoint.h"
#include "runtime/process.h"
#include "runtime/tensor_file.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr int kDeepestSetting = 16;

/// For each weight, the file that holds it. Empty unless the model is in shards.
std::map<std::string, std::string> shard_of_each_weight(const fs::path& folder) {
  const fs::path path = folder / kIndex;
  if (fs::exists(folder / kWeights) || !fs::exists(path)) return {};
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

std::set<std::string> weight_files(const fs::path& folder) {
  std::set<std::string> files;
  for (const auto& [name, file] : shard_of_each_weight(folder)) files.insert(file);
  if (files.empty()) files.insert(kWeights);
  return files;
}

TensorsByName read_weights(const fs::path& folder) {
  if (fs::exists(folder / kWeights)) return read_safetensors(folder / kWeights);
  if (!fs::exists(folder / kIndex)) {
    throw file_error(
        folder, fmt::format("holds neither {} nor {}; only safetensors weights are read", kWeights,
                            kIndex));
  }
  std::map<std::string, TensorsByName> shards;
  TensorsByName weights;
  for (const auto& [name, file] : shard_of_each_weight(folder)) {
    const fs::path path = folder / file;
    if (!shards.contains(file)) {
      if (!fs::exists(path)) {
        throw file_error(path,
                         fmt::format("this shard is missing; it holds the tensor {:?}", name));
      }
      shards[file] = read_safetensors(path);
    }
    if (!shards[file].contains(name)) {
      throw file_error(path, fmt::format("lacks the tensor {:?} that {} puts there", name, kIndex));
    }
    weights[name] = shards[file][name];
  }
  return weights;
}

constexpr std::string_view kNotFinite = "__float__";

/// Python writes a bare Infinity, which is not JSON. It becomes the object that transformers now
/// writes in its place.
Json read_config(const fs::path& path) {
  const std::string text = read_file(path);
  refuse_lfs_pointer(path, text);
  std::string strict;
  bool is_in_text = false;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.starts_with('-') ? 9 : 8);
    const bool is_infinity = !is_in_text && (word == "Infinity" || word == "-Infinity");
    const size_t length = is_infinity       ? word.size()
                          : rest[0] == '\\' ? std::min<size_t>(2, rest.size())
                                            : 1;
    is_in_text ^= rest[0] == '"';
    strict += is_infinity ? Json{{kNotFinite, word}}.dump() : std::string(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return parse_json_object(strict, path);
}

class FolderCheckpoint final : public LoadedCheckpoint {
 public:
  explicit FolderCheckpoint(const fs::path& folder)
      : config_path_(folder / kConfig), config_(read_config(config_path_)) {
    weights_ = read_weights(folder);
  }

  std::optional<Setting> setting(const std::string& path) const override {
    const Json* json = find(path);
    if (json == nullptr || json->is_null()) return std::nullopt;
    return to_setting(*json, path, 0);
  }

  bool is_null(const std::string& path) const override {
    const Json* json = find(path);
    return json != nullptr && json->is_null();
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
};

/// "owner/name", in the characters that the hub allows.
bool is_hub_name(std::string_view model) {
  const auto is_part = [](std::string_view part) {
    const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    return !part.empty() && is_word(part[0]) &&
           std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
  };
  const size_t slash = model.find('/');
  return slash != std::string_view::npos && is_part(model.substr(0, slash)) &&
         is_part(model.substr(slash + 1));
}

/// Where Hugging Face's own libraries keep models.
fs::path hub_cache() {
  const auto places = {std::pair{"HF_HUB_CACHE", ""}, std::pair{"HF_HOME", "hub"},
                       std::pair{"XDG_CACHE_HOME", "huggingface/hub"},
                       std::pair{"HOME", ".cache/huggingface/hub"}};
  for (const auto& [variable, within] : places) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / within;
  }
  throw Error("there is no place for the Hugging Face cache: set HF_HOME");
}

/// The cached files of the model's main branch, if there are any.
std::optional<fs::path> snapshot_of(std::string name) {
  const fs::path repository = hub_cache() / ("models--" + name.replace(name.find('/'), 1, "--"));
  if (!fs::exists(repository / "refs/main")) return std::nullopt;
  std::string commit;
  std::istringstream(read_file(repository / "refs/main")) >> commit;
  return repository / "snapshots" / commit;
}

bool has_all(const fs::path& folder, const std::set<std::string>& files) {
  return std::ranges::all_of(files, [&](const auto& file) { return fs::exists(folder / file); });
}

bool has_model(const std::optional<fs::path>& folder) {
  return folder && fs::exists(*folder / kConfig) && has_all(*folder, weight_files(*folder));
}

/// Fetches those of `files` that the model has.
bool fetch(const fs::path& hf, const std::string& name, const std::set<std::string>& files) {
  std::vector<std::string> command{hf, "download", name, "--cache-dir", hub_cache()};
  for (const std::string& file : files) command.push_back("--include=" + file);
  return run_process(command, ChildOutput::ToStandardError).status == 0;
}

/// The weights come last: the index names them, and once they are there, so is all the rest.
bool download(const fs::path& hf, const std::string& name) {
  if (!fetch(hf, name,
             {kConfig, kGenerationConfig, kIndex, "tokenizer.json", "tokenizer_config.json",
              "chat_template.jinja"})) {
    return false;
  }
  const std::optional<fs::path> folder = snapshot_of(name);
  return folder && fetch(hf, name, weight_files(*folder));
}

fs::path find_on_hub(const std::string& name) {
  std::optional<fs::path> folder = snapshot_of(name);
  if (has_model(folder) && has_all(*folder, {"tokenizer.json", "tokenizer_config.json"})) {
    return *folder;
  }
  const std::optional<fs::path> hf = find_program("hf");
  const bool downloaded = hf && download(*hf, name);
  folder = snapshot_of(name);
  if (has_model(folder)) return *folder;  // Not every command needs a tokenizer.

  if (downloaded) throw file_error(name, "this model has no config.json with safetensors weights");
  throw file_error(
      name, fmt::format("is not a folder, nor a whole model in {}, and {}", hub_cache().string(),
                        hf ? "`hf` could not download it"
                           : "there is no `hf` on PATH to download it (it comes with "
                             "the package huggingface_hub)"));
}

}  // namespace

fs::path find_model(const std::string& model) {
  std::error_code unreachable;
  const fs::file_status status = fs::status(model, unreachable);
  if (fs::is_directory(status) || names_gguf(model)) return model;
  if (fs::exists(status)) {
    throw file_error(model, "is a file; give the folder that holds the model, or a .gguf file");
  }
  if (!is_hub_name(model)) throw file_error(model, "is not a folder, nor a hub name (owner/name)");
  return find_on_hub(model);
}

std::unique_ptr<Checkpoint> open_checkpoint(const fs::path& model) {
  if (names_gguf(model)) return open_gguf_checkpoint(model);
  return std::make_unique<FolderCheckpoint>(model);
}

std::vector<int64_t> end_tokens(const fs::path& model) {
  if (names_gguf(model)) return gguf_end_tokens(GgufFile(model));
  for (const fs::path& path : {model / kGenerationConfig, model / kConfig}) {
    if (!fs::exists(path)) continue;
    const Json settings = read_json_object(path);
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
