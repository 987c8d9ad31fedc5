// Which files this process has read, so that a command can refuse to write over one of them.
#pragma once

#include <filesystem>

namespace logos {

/// Starts recording. Call it before any thread starts.
void record_files_read();

/// Every function that opens a user's file calls this.
void note_file_read(const std::filesystem::path& path);

/// Whether the file was read under any name, including a symbolic or hard link.
bool was_read(const std::filesystem::path& path);

}  // namespace logos
