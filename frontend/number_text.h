// Numbers read from text, in the same way under any locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace logos::frontend {

/// Each returns nullopt unless the whole text is one decimal number within the type's range.
std::optional<int64_t> parse_int(const std::string& text);
std::optional<double> parse_real(const std::string& text);

}  // namespace logos::frontend
