#include "driver/bundling/bundle_folder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/bundles/plan.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

// Files are written into the first, which becomes the second once all of them are on the disk.
constexpr std::string_view kDraft = ".logosc-draft";
constexpr std::string_view kReady = ".logosc-ready";

/// Where the old plan waits, within the second, while the files are moved.
constexpr std::string_view kOldPlan = ".old-plan";

bool make_folder(const fs::path& path) {
  std::error_code fault;
  const bool is_new = fs::create_directories(path, fault);
  if (fault) throw file_error(path, "cannot be made a folder: " + fault.message());
  return is_new;
}

bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

/// The plan comes last.
std::vector<fs::path> names_in(const fs::path& ready) {
  std::vector<fs::path> names;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(ready)) {
    const fs::path name = entry.path().lexically_relative(ready);
    if (!entry.is_directory() && name != kPlanFile && name != kOldPlan) names.push_back(name);
  }
  names.emplace_back(kPlanFile);
  return names;
}

}  // namespace

BundleFolder::BundleFolder(fs::path path)
    : path_(std::move(path)), is_new_(make_folder(path_)), lock_(path_) {
  fs::remove_all(path_ / kDraft);
  if (fs::exists(path_ / kReady / kPlanFile)) finish_killed_build();
  fs::remove_all(path_ / kReady);
  read_earlier_plan(path_ / kPlanFile);
}

BundleFolder::~BundleFolder() {
  std::error_code ignored;
  fs::remove_all(path_ / kDraft, ignored);
  if (is_new_) fs::remove(path_, ignored);  // Only if it is empty.
}

void BundleFolder::read_earlier_plan(const fs::path& file) {
  built_.clear();
  if (!fs::is_regular_file(file)) return;
  const std::string text = read_file(file);
  try {
    const BundlePlan plan = parse_bundle_plan(text, file);
    built_ = plan.checksums;
    built_.insert(plan.earlier_checksums.begin(), plan.earlier_checksums.end());
    built_.emplace(kPlanFile, checksum_of({text}));
  } catch (const Error&) {
    is_plan_damaged_ = true;
  }
  std::erase_if(built_, [&](const auto& each) { return !is_taken(path_ / each.first); });
}

/// The old files may have been edited since the kill.
void BundleFolder::finish_killed_build() {
  const fs::path ready = path_ / kReady;
  read_earlier_plan(fs::exists(ready / kOldPlan) ? ready / kOldPlan : path_ / kPlanFile);
  std::vector<MappedFile> mapped;
  BundleFiles files;
  for (const fs::path& name : names_in(ready)) {
    files[name] = {mapped.emplace_back(map_file(ready / name)).view()};
  }
  check_replaceable(files);
  move_ready_files();
}

/// Empty if nothing is lost when the file is replaced by the pieces.
std::string BundleFolder::reason_to_spare(const std::string& name,
                                          const std::vector<std::string_view>& pieces) const {
  const fs::path file = path_ / name;
  if (!is_taken(file)) return "";
  if (!fs::is_regular_file(fs::symlink_status(file))) return "no build wrote it";
  const std::string checksum = checksum_of({map_file(file).view()});
  const auto built = built_.find(name);
  if (built != built_.end() && built->second == checksum) return "";
  if (checksum == checksum_of(pieces)) return "";
  if (built != built_.end()) return "it has changed since it was built";
  if (!is_plan_damaged_) return "no build is known to have written it";
  return name == kPlanFile ? "it is not as a build left it" : "no sound plan.json vouches for it";
}

void BundleFolder::check_replaceable(const BundleFiles& files) const {
  std::vector<std::string> faults;
  for (const auto& [name, pieces] : files) {
    const fs::path file = path_ / name;
    if (is_taken(file.parent_path()) && !fs::is_directory(file.parent_path())) {
      throw file_error(file.parent_path(), "is in the way of the bundle's folder of that name");
    }
    const std::string reason = reason_to_spare(name, pieces);
    if (reason.empty()) continue;
    faults.push_back(fmt::format("{}: is in the way, and {}", file.string(), reason));
  }
  if (faults.empty()) return;
  throw Error(fmt::format("{}\nhelp: move or delete {}, or give another -o",
                          fmt::join(faults, "\n"), faults.size() == 1 ? "it" : "them"));
}

void BundleFolder::replace(const BundleFiles& files) const {
  check_replaceable(files);
  for (const auto& [name, pieces] : files) {
    const fs::path draft = path_ / kDraft / name;
    make_folder(draft.parent_path());
    write_file(draft, pieces);
  }
  fs::rename(path_ / kDraft, path_ / kReady);
  move_ready_files();
}

/// There is no plan.json from the first move to the last, so no reader meets a mixture.
void BundleFolder::move_ready_files() const {
  const fs::path ready = path_ / kReady;
  if (is_taken(path_ / kPlanFile)) fs::rename(path_ / kPlanFile, ready / kOldPlan);
  for (const fs::path& name : names_in(ready)) {
    make_folder((path_ / name).parent_path());
    fs::rename(ready / name, path_ / name);
  }
  fs::remove_all(ready);
}

}  // namespace logos
