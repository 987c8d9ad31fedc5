// Tuned schedules on disk: one file for each device and build of logosc.
#pragma once

#include <filesystem>
#include <string>

#include "driver/tuning/schedule_book.h"

namespace logos {

/// A hash of the sources that affect a kernel's speed. The build generates this function.
const char* source_digest();

/// "AMD EPYC 7B13 (znver3), 2 threads". Throws an Error, with the reason, if the target has no
/// device here whose times mean anything.
std::string describe_device(const CompilerOptions& options);

/// A target's folder in the user's cache. Empty if there is no cache.
std::filesystem::path tuning_folder(const std::string& target);

class TuningFile {
 public:
  TuningFile(const std::filesystem::path& folder, std::string device,
             std::string build = source_digest());

  const std::filesystem::path& path() const { return path_; }

  /// Whatever is damaged or is another build's is left out, with a note.
  TunedKernels read(const NoteTaker& on_note) const;

  /// Adds to what the file holds now, which another process may have changed. Readers see the old
  /// file or the new one. Throws an Error if it cannot be written.
  void add(const TunedKernels& kernels) const;

 private:
  std::string heading() const;
  std::vector<std::filesystem::path> other_builds() const;

  std::string device_;
  std::string build_;
  std::filesystem::path path_;
};

/// The tuned schedules for the device that these options select. If the target has never been
/// tuned, this only checks for a folder, and opens no device.
TunedKernels tuned_kernels_for(const CompilerOptions& options, const NoteTaker& on_note);

}  // namespace logos
