// Comparing a text with the copy that is kept in the repository.
#pragma once

#include <filesystem>
#include <string>

namespace logos {

/// Fails the running test unless the file at `path` holds `text`. A relative path starts at the
/// repository's root. Under `--refresh-golden` (`./dev golden`) it writes the file instead.
void check_golden(const std::filesystem::path& path, const std::string& text);

/// Generated code numbers its values in the order that the compiler evaluates a call's arguments.
/// The files hold GCC's order, and the sanitized build is clang's.
#ifdef __clang__
inline constexpr bool kNumbersDiffer = true;
#else
inline constexpr bool kNumbersDiffer = false;
#endif

}  // namespace logos
