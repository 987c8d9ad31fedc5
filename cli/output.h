// Keeps a command's output off the files that the user cannot get back by running it again.
#pragma once

#include <filesystem>

namespace logos::cli {

/// Throws an Error if `output`, through any link, is a file that has been read, a program, or a
/// file of the `model`. A command asks before its work, to fail early, and again before it writes.
void check_output(const std::filesystem::path& output, const std::filesystem::path& model = {});

}  // namespace logos::cli
