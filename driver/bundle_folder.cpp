#include "driver/bundle_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/bundle_plan.h"
#include "runtime/files.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

// Files are written into the first, which becomes the second once all of them are on the disk.
constexpr std::string_view kDraft = ".logosc-draft";
constexpr std::string_view kReady = ".logosc-ready";

bool make_folder(const fs::path& path) {
  std::error_code fault;
  const bool is_new = fs::create_directories(path, fault);
  if (fault) throw file_error(path, "cannot be made a folder: " + fault.message());
  return is_new;
}

bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

}  // namespace

BundleFolder::BundleFolder(fs::path path)
    : path_(std::move(path)),
      is_new_(make_folder(path_)),
      lock_(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  flock(lock_, LOCK_EX);
  try {
    fs::remove_all(path_ / kDraft);
    if (fs::exists(path_ / kReady)) move_ready_files();
    read_earlier_plan();
  } catch (...) {
    close(lock_);
    throw;
  }
}

BundleFolder::~BundleFolder() {
  std::error_code ignored;
  fs::remove_all(path_ / kDraft, ignored);
  if (is_new_) fs::remove(path_, ignored);  // Only if it is empty.
  close(lock_);
}

void BundleFolder::read_earlier_plan() {
  const fs::path file = path_ / kPlanFile;
  if (!fs::is_regular_file(file)) return;
  const std::string text = read_file(file);
  if (text.find(kPlanFormat) == std::string::npos) return;
  built_.emplace(kPlanFile);
  try {
    const BundlePlan plan = parse_bundle_plan(text, file);
    may_hold_more_ = plan.checksums.empty();
    built_.insert(plan.files.begin(), plan.files.end());
    built_.insert(plan.earlier_files.begin(), plan.earlier_files.end());
    for (const auto& [name, checksum] : plan.checksums) built_.insert(name);
    for (const BundlePlan::Buffer& buffer : plan.buffers) {
      if (buffer.data) built_.insert(buffer.data->file);
    }
  } catch (const Error&) {
    may_hold_more_ = true;  // Building again is how a broken bundle is mended.
  }
  std::erase_if(built_, [&](const std::string& name) { return !is_taken(path_ / name); });
}

void BundleFolder::replace(const BundleFiles& files) const {
  for (const auto& [name, pieces] : files) {
    const fs::path file = path_ / name;
    const bool is_ours = may_hold_more_ || built_.contains(name);
    if (fs::is_directory(file) || (is_taken(file) && !is_ours)) {
      throw file_error(file, "is in the way, and no build wrote it; move it, or give another -o");
    }
    if (is_taken(file.parent_path()) && !fs::is_directory(file.parent_path())) {
      throw file_error(file.parent_path(), "is in the way of the bundle's folder of that name");
    }
  }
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
  if (fs::exists(ready / kPlanFile)) {
    std::vector<fs::path> names;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(ready)) {
      const fs::path name = entry.path().lexically_relative(ready);
      if (!entry.is_directory() && name != kPlanFile) names.push_back(name);
    }
    names.emplace_back(kPlanFile);
    fs::remove(path_ / kPlanFile);
    for (const fs::path& name : names) {
      make_folder((path_ / name).parent_path());
      fs::rename(ready / name, path_ / name);
    }
  }
  fs::remove_all(ready);
}

}  // namespace logos
