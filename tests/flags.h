// The words on a test program's command line that doctest leaves alone.
#pragma once

#include <optional>
#include <string>

namespace logos {

/// VALUE for `--name=VALUE`, an empty text for `--name`, and nothing if neither is given.
std::optional<std::string> test_flag(const std::string& name);

}  // namespace logos
