// How reports spell counts, sizes and tables.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace logos {

/// "1 kernel", "2 kernels", "3 launches".
std::string counted(int64_t count, std::string_view noun);

/// "512 B", "2.30 MB": three digits, in powers of 1,000.
std::string spell_bytes(int64_t bytes);

/// "1.92 us", "844 ms", "12.5 s".
std::string spell_seconds(double seconds);

using TextTable = std::vector<std::vector<std::string>>;

/// `alignment` has '<' or '>' for each column.
std::string spell_table(const TextTable& rows, std::string_view alignment);

/// "12 tokens in 0.50 s (24.0 a second)"
std::string spell_speed(int64_t tokens, double seconds);

}  // namespace logos
