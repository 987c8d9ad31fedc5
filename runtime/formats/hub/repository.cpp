#include "runtime/formats/hub/repository.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>

#include "runtime/system/files.h"
#include "runtime/system/json.h"
#include "runtime/system/process.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr size_t kCommitLength = 40;
constexpr const char* kFailure = "`hf` could not download it";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Where Hugging Face's own libraries keep models.
fs::path hub_cache() {
  const auto places = {std::pair{"HF_HUB_CACHE", ""}, std::pair{"HUGGINGFACE_HUB_CACHE", ""},
                       std::pair{"HF_HOME", "hub"}, std::pair{"XDG_CACHE_HOME", "huggingface/hub"},
                       std::pair{"HOME", ".cache/huggingface/hub"}};
  for (const auto& [name, within] : places) {
    if (const std::string value = variable(name); !value.empty()) return with_home(value) / within;
  }
  throw Error("there is no place for the Hugging Face cache: set HF_HOME");
}

/// The variable that forbids the network, or else null.
const char* offline_variable() {
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    const std::string value = in_lower_case(variable(name));
    if (value.empty()) continue;
    return value == "1" || value == "on" || value == "yes" || value == "true" ? name : nullptr;
  }
  return nullptr;
}

bool is_hexadecimal(const std::string& text) {
  return !text.empty() &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isxdigit(c) != 0; });
}

bool is_file(const fs::path& path) {
  std::error_code unreachable;
  return fs::is_regular_file(path, unreachable);
}

/// The list is only an aid, so one that is damaged or in a later format counts as none.
std::optional<FileNames> read_listing(const fs::path& path) {
  if (!is_file(path)) return std::nullopt;
  Json tree;
  try {
    tree = read_json_object(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  const Json& files = member(tree, "files");
  if (member(tree, "format_version") != 1 || !files.is_object()) return std::nullopt;
  FileNames names;
  for (const auto& [name, details] : files.items()) {
    if (!name.starts_with('/') && ("/" + name).find("/../") == std::string::npos)
      names.insert(name);
  }
  return names;
}

}  // namespace

fs::path with_home(const std::string& path) {
  const std::string home = variable("HOME");
  std::error_code unreachable;
  const bool is_at_home = (path == "~" || path.starts_with("~/")) && !fs::exists(path, unreachable);
  return is_at_home && !home.empty() ? home + path.substr(1) : path;
}

Repository::Repository(HubName name) : name_(std::move(name)) {
  std::string folder = name_.repository;
  if (const size_t slash = folder.find('/'); slash != std::string::npos)
    folder.replace(slash, 1, "--");
  folder_ = hub_cache() / ("models--" + folder);
  read_cache();
}

void Repository::read_cache() {
  commit_.clear();
  if (name_.revision.size() == kCommitLength && is_hexadecimal(name_.revision)) {
    commit_ = in_lower_case(name_.revision);
  } else if (const fs::path ref = folder_ / "refs" / name_.revision; is_file(ref)) {
    std::istringstream(read_file(ref)) >> commit_;
    if (!is_hexadecimal(commit_)) commit_.clear();
  }
  snapshot_ = commit_.empty() ? "" : folder_ / "snapshots" / commit_;
  listing_ = commit_.empty() ? std::nullopt : read_listing(folder_ / "trees" / (commit_ + ".json"));
}

Repository::State Repository::state(const std::string& file) const {
  if (commit_.empty()) return State::Unknown;
  if (is_file(snapshot_ / file)) return State::Cached;
  if (listing_) return listing_->contains(file) ? State::Missing : State::Absent;
  if (is_file(folder_ / ".no_exist" / commit_ / file)) return State::Absent;
  // A link is left when the file that it leads to has been deleted.
  std::error_code unreachable;
  return fs::is_symlink(snapshot_ / file, unreachable) ? State::Missing : State::Unknown;
}

FileNames Repository::known_files() const {
  if (listing_) return *listing_;
  FileNames names;
  std::error_code unreachable;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot_, unreachable))
    names.insert(entry.path().lexically_relative(snapshot_));
  return names;
}

bool Repository::has_partial_file() const {
  std::error_code unreachable;
  return std::ranges::any_of(
      fs::directory_iterator(folder_ / "blobs", unreachable),
      [](const auto& blob) { return blob.path().extension() == ".incomplete"; });
}

void Repository::complete(const FileNames& files) {
  FileNames wanted = files;
  std::erase_if(wanted, [&](const std::string& file) {
    return state(file) == State::Cached || state(file) == State::Absent;
  });
  if (!wanted.empty()) fetch(commit_.empty() ? name_.revision : commit_, wanted);
}

bool Repository::seek(const std::string& file) {
  const auto is_known = [&] {
    return state(file) == State::Cached || state(file) == State::Absent;
  };
  if (is_known()) return true;
  // `hf` fails for a file that the hub lacks, too, but then it leaves its mark.
  if (!commit_.empty()) download(commit_, {}, {file}, true);
  if (!is_known() && obstacle_.empty()) obstacle_ = kFailure;
  return is_known();
}

void Repository::fetch_latest(const FileNames& files) { fetch(name_.revision, files); }

void Repository::fetch_latest_matching(const std::string& pattern, const std::string& excluded) {
  download(name_.revision, {"--include=" + pattern, "--exclude=" + excluded}, {}, false);
}

/// Before version 1.0, `hf` keeps only the last `--include`. In every version, several file names
/// are patterns that need not match, whereas a single one must exist.
void Repository::fetch(const std::string& revision, const FileNames& files) {
  if (files.size() == 1) {
    download(revision, {"--include=" + *files.begin()}, {}, false);
  } else {
    download(revision, {}, files, false);
  }
}

void Repository::download(const std::string& revision, const std::vector<std::string>& options,
                          const FileNames& files, bool is_quiet) {
  if (is_unreachable()) return;
  std::optional<fs::path> client = find_program("hf");
  if (!client) client = find_program("huggingface-cli");
  if (const char* offline = offline_variable()) {
    obstacle_ = fmt::format("{} forbids downloading it", offline);
    return;
  }
  if (!client) {
    obstacle_ =
        "there is no `hf` on PATH to download it (it comes with the package huggingface_hub)";
    return;
  }
  std::vector<std::string> command{*client,  "download",    "--revision",
                                   revision, "--cache-dir", folder_.parent_path()};
  command.insert(command.end(), options.begin(), options.end());
  command.insert(command.end(), {"--", name_.repository});
  command.insert(command.end(), files.begin(), files.end());
  const int status =
      run_process(command, is_quiet ? ChildOutput::Capture : ChildOutput::ToStandardError).status;
  read_cache();
  if (status != 0 && !is_quiet) obstacle_ = kFailure;
}

Error Repository::incomplete(const std::string& file) const {
  return file_error(name_.typed, fmt::format("is not a folder, nor a whole model in {}{}, and {}",
                                             folder_.parent_path().string(),
                                             commit_.empty() ? "" : ", which lacks " + file,
                                             obstacle_.empty() ? kFailure : obstacle_));
}

}  // namespace logos
