#include "runtime/formats/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <sstream>

#include "runtime/formats/embedding_config.h"
#include "runtime/formats/folder_checkpoint.h"
#include "runtime/formats/gguf_checkpoint.h"
#include "runtime/images/image_processor.h"
#include "runtime/system/files.h"
#include "runtime/system/process.h"
#include "runtime/text/gguf_tokenizer.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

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
  return folder && fs::exists(*folder / kConfigFile) && has_all(*folder, weight_files(*folder));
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
             {kConfigFile, kGenerationConfigFile, kIndexFile, "tokenizer.json", "vocab.txt",
              "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
              "chat_template.jinja", kPreprocessorFile, kModulesFile, kEncoderConfigFile,
              kSentenceConfigFile, "1_Pooling/config.json"})) {
    return false;
  }
  const std::optional<fs::path> folder = snapshot_of(name);
  return folder && fetch(hf, name, weight_files(*folder));
}

/// A vision model has a preprocessor in place of a tokenizer.
bool can_prepare_input(const fs::path& folder) {
  const bool reads_text = fs::exists(folder / "tokenizer_config.json");
  return fs::exists(folder / "vocab.txt") ||
         fs::exists(folder / (reads_text ? "tokenizer.json" : kPreprocessorFile));
}

fs::path find_on_hub(const std::string& name) {
  std::optional<fs::path> folder = snapshot_of(name);
  if (has_model(folder) && can_prepare_input(*folder)) return *folder;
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
    throw file_error(model, "is a file; give the folder that holds the model, or a GGUF file");
  }
  if (!is_hub_name(model)) throw file_error(model, "is not a folder, nor a hub name (owner/name)");
  return find_on_hub(model);
}

bool seek_model_file(const std::string& model, const std::string& file) {
  std::error_code unreachable;
  if (fs::exists(model, unreachable) || !is_hub_name(model)) return true;
  const std::optional<fs::path> folder = snapshot_of(model);
  if (!folder) return false;
  // Hugging Face's libraries leave a mark when the hub says that there is no such file.
  const fs::path commit = folder->filename();
  const fs::path mark = folder->parent_path().parent_path() / ".no_exist" / commit / file;
  const auto is_known = [&] { return fs::exists(*folder / file) || fs::exists(mark); };
  if (is_known()) return true;
  if (const std::optional<fs::path> hf = find_program("hf")) {
    run_process(
        {*hf, "download", "--revision", commit, "--cache-dir", hub_cache(), "--", model, file});
  }
  return is_known();
}

std::unique_ptr<Checkpoint> open_checkpoint(const fs::path& model) {
  return names_gguf(model) ? open_gguf_checkpoint(model) : open_folder_checkpoint(model);
}

std::vector<int64_t> end_tokens(const fs::path& model) {
  return names_gguf(model) ? gguf_end_tokens(GgufFile(model)) : folder_end_tokens(model);
}

}  // namespace logos
