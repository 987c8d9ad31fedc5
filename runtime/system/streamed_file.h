// Writing a file that is too large to hold in memory.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace logos {

using WriteBytes = std::function<void(std::string_view)>;

/// As `write_file`, with the pieces that `produce` gives to its argument. If that throws, any old
/// file stays as it was.
void stream_file(const std::filesystem::path& path,
                 const std::function<void(const WriteBytes&)>& produce);

}  // namespace logos
