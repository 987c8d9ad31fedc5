#include "runtime/formats/hub/hub.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <map>

#include "runtime/formats/embedding_config.h"
#include "runtime/formats/folder_checkpoint.h"
#include "runtime/images/image_processor.h"
#include "runtime/system/files.h"

namespace logos {
namespace {

namespace fs = std::filesystem;
using State = Repository::State;

/// What llama.cpp and Ollama take when no tag is given.
constexpr const char* kDefaultTag = "Q4_K_M";

/// A vision tower is in a file of its own, which has this in its name.
constexpr const char* kProjector = "mmproj";

// GGUF files

constexpr std::string_view kPartShape = "-00000-of-00000.gguf";

/// How many parts the name says that a split model has, or else 0.
int part_count(const std::string& file) {
  if (file.size() < kPartShape.size()) return 0;
  const std::string ending = file.substr(file.size() - kPartShape.size());
  const bool fits = std::ranges::equal(ending, kPartShape, [](unsigned char own, char shape) {
    return shape == '0' ? std::isdigit(own) != 0 : own == shape;
  });
  return fits ? std::stoi(ending.substr(10, 5)) : 0;
}

/// The name without its part's number and its extension.
std::string stem_of(const std::string& file) {
  return file.substr(0, part_count(file) > 0 ? file.size() - kPartShape.size() : file.rfind('.'));
}

FileNames parts_of(const std::string& file) {
  const int count = part_count(file);
  if (count == 0) return {file};
  FileNames parts;
  for (int part = 1; part <= count; ++part)
    parts.insert(fmt::format("{}-{:05}-of-{:05}.gguf", stem_of(file), part, count));
  return parts;
}

/// The first part of each GGUF model.
FileNames gguf_models(const Repository& repository) {
  FileNames models;
  for (const std::string& file : repository.known_files()) {
    const std::string lower = in_lower_case(file);
    if (!lower.ends_with(".gguf") || lower.find(kProjector) != std::string::npos) continue;
    const int count = part_count(file);
    models.insert(count == 0 ? file : fmt::format("{}-00001-of-{:05}.gguf", stem_of(file), count));
  }
  return models;
}

/// From the best fit to the worst. The examples are for the tag Q4_K_M.
enum class Fit : uint8_t {
  Exact,     ///< model-Q4_K_M.gguf
  Prefixed,  ///< model-UD-Q4_K_M.gguf, whose own tag is UD-Q4_K_M
  Within,    ///< model-Q4_K_M-imat.gguf
  None,
};

Fit fit_of(const std::string& file, const std::string& tag) {
  const std::string stem = '/' + in_lower_case(fs::path(stem_of(file)).filename());
  const std::string wanted = in_lower_case(tag);
  const size_t at = stem.rfind(wanted);
  if (at == std::string::npos || std::string_view("-._/").find(stem[at - 1]) == std::string::npos)
    return Fit::None;
  if (const size_t end = at + wanted.size(); end < stem.size())
    return stem[end] == '-' || stem[end] == '.' ? Fit::Within : Fit::None;
  return stem.substr(0, at).ends_with("-ud-") ? Fit::Prefixed : Fit::Exact;
}

/// The models that fit the tag best, and how well.
std::pair<Fit, FileNames> best_for(const Repository& repository, const std::string& tag) {
  std::map<Fit, FileNames> models{{Fit::None, {}}};
  for (const std::string& file : gguf_models(repository)) {
    if (const Fit fit = fit_of(file, tag); fit != Fit::None) models[fit].insert(file);
  }
  return *models.begin();
}

/// A pattern for the text in any letter case.
std::string in_any_case(const std::string& text) {
  std::string pattern;
  for (const unsigned char c : text) {
    pattern += std::isalpha(c) != 0 ? fmt::format("[{:c}{:c}]", std::tolower(c), std::toupper(c))
                                    : std::string(1, static_cast<char>(c));
  }
  return pattern;
}

/// Leaves the repository's list in the cache, or with an older `hf`, the files that may have the
/// tag.
void look_for_tag(Repository& repository, const std::string& tag) {
  repository.fetch_latest({".gitattributes"});
  for (const char* before : {"*[-._/]", ""}) {
    if (repository.is_listed()) return;
    repository.fetch_latest_matching(before + in_any_case(tag) + "[-.]*" + in_any_case("gguf"),
                                     '*' + in_any_case(kProjector) + '*');
    if (best_for(repository, tag).first != Fit::None) return;
  }
}

std::string file_for_tag(Repository& repository, const HubName& name) {
  const std::string tag = name.tag.empty() ? kDefaultTag : name.tag;
  const auto candidates = [&] {
    const FileNames models = gguf_models(repository);
    const bool is_sole = name.tag.empty() && repository.is_listed() && models.size() == 1;
    return is_sole ? models : best_for(repository, tag).second;
  };
  // Without a list, the hub may have a file that fits better than those in the cache.
  if (repository.is_listed() ? candidates().empty() : best_for(repository, tag).first != Fit::Exact)
    look_for_tag(repository, tag);

  const FileNames files = candidates();
  if (files.size() == 1) return *files.begin();
  if (files.size() > 1) {
    throw file_error(name.typed,
                     fmt::format("could mean {}; name one, as in {}/{}", fmt::join(files, " or "),
                                 name.repository, *files.begin()));
  }
  if (repository.is_unreachable() && !repository.is_listed())
    throw repository.incomplete("a GGUF file for " + tag);
  const FileNames models = gguf_models(repository);
  std::string fault =
      name.tag.empty() ? "has no config.json with safetensors weights, and no" : "has no";
  fault += " GGUF file for " + tag;
  if (repository.is_listed() && !models.empty())
    fault += fmt::format("; it has {}", fmt::join(models, ", "));
  throw file_error(name.typed, fault);
}

fs::path find_gguf(Repository& repository, const HubName& name) {
  const FileNames parts = parts_of(name.file.empty() ? file_for_tag(repository, name) : name.file);
  const auto is_in = [&](State state) {
    return
        [&repository, state](const std::string& file) { return repository.state(file) == state; };
  };
  // The file may be newer than the commit in the cache.
  if (std::ranges::any_of(parts, is_in(State::Cached)) ||
      std::ranges::all_of(parts, is_in(State::Missing))) {
    repository.complete(parts);
  } else {
    repository.fetch_latest(parts);
  }
  for (const std::string& part : parts) {
    if (!repository.seek(part)) throw repository.incomplete(part);
    if (repository.state(part) == State::Absent)
      throw file_error(name.typed, fmt::format("{} has no file {}", name.repository, part));
  }
  return repository.snapshot() / *parts.begin();
}

// Folders

/// Few models have these, so their absence from a cache is not worth a note.
FileNames rare_files() {
  return {"chat_template.json", "additional_chat_templates/default.jinja",
          "additional_chat_templates/tool_use.jinja"};
}

/// The small files that some command reads.
FileNames all_small_files() {
  FileNames files = rare_files();
  files.insert({kConfigFile, kGenerationConfigFile, kIndexFile, "tokenizer.json", "vocab.txt",
                "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json",
                "chat_template.jinja", kPreprocessorFile, kModulesFile, kEncoderConfigFile,
                kSentenceConfigFile, "1_Pooling/config.json"});
  return files;
}

/// Those of them that would change what this model does. `embed` seeks its own.
FileNames companions(Repository& repository) {
  const auto has = [&](const char* file) {
    return repository.state(file) == State::Cached || repository.state(file) == State::Missing;
  };
  // A vision model has no tokenizer, but neither may half a download of a multimodal one.
  if (has(kPreprocessorFile) && !has("tokenizer.json")) {
    repository.seek("tokenizer_config.json");
    if (!has("tokenizer_config.json")) return {kPreprocessorFile};
  }
  FileNames files{kGenerationConfigFile,     "tokenizer.json",    "tokenizer_config.json",
                  "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"};
  if (!has("tokenizer.json")) files.insert({"vocab.txt", kPreprocessorFile});
  files.merge(rare_files());
  return files;
}

/// False if the hub has no such file.
bool require(Repository& repository, const std::string& file) {
  if (!repository.seek(file)) throw repository.incomplete(file);
  return repository.state(file) == State::Cached;
}

/// False if the repository has no config.json with safetensors weights.
bool complete_weights(Repository& repository, const HubName& name) {
  if (!require(repository, kConfigFile)) return false;
  if (repository.state(kWeightsFile) == State::Cached) return true;
  if (repository.state(kWeightsFile) != State::Missing) require(repository, kIndexFile);
  const FileNames files = weight_files(repository.snapshot());
  repository.complete(files);
  for (const std::string& file : files) {
    if (require(repository, file)) continue;
    if (file == kWeightsFile) return false;
    throw file_error(name.typed, fmt::format("has no file {}, which {} names", file, kIndexFile));
  }
  return true;
}

/// A cache that another program filled may not say whether the model has such a file. If the hub
/// cannot be asked either, the model is used as it is, with a note.
void complete_companions(Repository& repository, const HubName& name) {
  FileNames files = companions(repository);
  if (repository.is_listed()) repository.complete(files);
  std::erase_if(files, [&](const std::string& file) { return repository.seek(file); });
  for (const std::string& file : files) {
    if (repository.state(file) == State::Missing || repository.has_partial_file())
      throw repository.incomplete(file);
  }
  for (const std::string& file : rare_files()) files.erase(file);
  if (files.empty()) return;
  fmt::print(stderr, "note: the cache lacks {}, and the hub did not say whether {} has {}\n",
             fmt::join(files, ", "), name.typed, files.size() == 1 ? "one" : "them");
}

}  // namespace

fs::path find_on_hub(const HubName& name) {
  Repository repository(name);
  if (!name.tag.empty() || !name.file.empty()) return find_gguf(repository, name);
  const State config = repository.state(kConfigFile);
  if (config == State::Unknown || config == State::Missing)
    repository.fetch_latest(all_small_files());
  if (!complete_weights(repository, name)) return find_gguf(repository, name);
  complete_companions(repository, name);
  return repository.snapshot();
}

bool seek_on_hub(const HubName& name, const std::string& file) {
  Repository repository(name);
  const bool is_gguf =
      !name.tag.empty() || !name.file.empty() || repository.state(kConfigFile) == State::Absent;
  return is_gguf || repository.seek(file);
}

}  // namespace logos
