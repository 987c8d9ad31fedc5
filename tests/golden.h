// Comparing a text with the copy that is kept in the repository.
#pragma once

#include <filesystem>
#include <string>

namespace logos {

/// Fails the running test unless the file at `path` holds `text`. A relative path starts at the
/// repository's root. Under `--refresh-golden` (`./dev golden`) it writes the file instead.
void check_golden(const std::filesystem::path& path, const std::string& text);

}  // namespace logos
