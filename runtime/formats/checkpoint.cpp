#include "runtime/formats/checkpoint.h"

#include "runtime/formats/folder_checkpoint.h"
#include "runtime/formats/gguf_checkpoint.h"
#include "runtime/formats/hub/hub.h"
#include "runtime/system/files.h"
#include "runtime/text/gguf_tokenizer.h"

namespace logos {

namespace fs = std::filesystem;

fs::path find_model(const std::string& model) {
  const fs::path path = with_home(model);
  std::error_code unreachable;
  const fs::file_status status = fs::status(path, unreachable);
  if (!fs::exists(status)) {
    if (const std::optional<HubName> name = parse_hub_name(model)) return find_on_hub(*name);
  }
  if (fs::is_directory(status) || names_gguf(path)) return path;
  throw file_error(path, fs::exists(status)
                             ? "is a file; give the folder that holds the model, or a GGUF file"
                             : "is not a folder, nor a hub name (owner/name)");
}

bool seek_model_file(const std::string& model, const std::string& file) {
  if (std::error_code unreachable; fs::exists(model, unreachable)) return true;
  const std::optional<HubName> name = parse_hub_name(model);
  return !name || seek_on_hub(*name, file);
}

std::unique_ptr<Checkpoint> open_checkpoint(const fs::path& model) {
  return names_gguf(model) ? open_gguf_checkpoint(model) : open_folder_checkpoint(model);
}

std::vector<int64_t> end_tokens(const fs::path& model) {
  return names_gguf(model) ? gguf_end_tokens(GgufFile(model)) : folder_end_tokens(model);
}

}  // namespace logos
