// The parts of a bundle's C header and launcher that all targets share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/tile.h"

namespace logos {

/// A target's own parts of logos.h.
struct CHeader {
  std::string_view made_for;
  std::vector<std::pair<std::string_view, int64_t>> constants;
  std::string_view alignment;  ///< A sentence.
  std::string_view declarations;
};

/// Returns logos.h, which names each buffer and scalar, and describes each buffer's role and
/// layout.
std::string c_header(const Plan& plan, const CHeader& own);

/// The line that defines `logos_buffer_bytes`.
std::string c_buffer_bytes(const Plan& plan);

/// A launch's buffers and arguments as C expressions, in terms of the arrays `buffers` and
/// `scalars`.
std::string c_buffers(const tile::Launch& launch);
std::vector<std::string> c_arguments(const tile::Launch& launch);

}  // namespace logos
