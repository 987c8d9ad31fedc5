// Which files this process has read, so that a command can refuse to write over one of them.
#pragma once

#include <filesystem>

namespace logos {

/// Until this is called, before any thread starts, nothing is recorded.
void record_files_read();

/// For every function that opens a file of the user's.
void note_file_read(const std::filesystem::path& path);

/// By any name: symbolic and hard links count.
bool was_read(const std::filesystem::path& path);

}  // namespace logos
