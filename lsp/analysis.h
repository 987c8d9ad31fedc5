// Parses, traces and compiles an open file, to find its errors and the text for its hovers.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "frontend/frontend.h"
#include "lsp/document.h"
#include "lsp/server.h"

namespace logos::lsp {

/// The values are the protocol's DiagnosticSeverity.
enum class Severity : uint8_t { Error = 1, Information = 3 };

struct RelatedPlace {
  std::string uri;
  Range range;
  std::string message;
};

struct Problem {
  Range range;
  Severity severity;
  std::string code;
  std::string message;
  std::vector<RelatedPlace> related{};
  /// Each replaces the sentence by one of the error's offers, best first.
  std::vector<Edit> fixes{};
};

/// The Markdown to show on a hover over any of the ranges. If several remarks cover a position, the
/// first is shown.
struct Remark {
  std::vector<Range> ranges;
  std::string text;
};

/// Each callback gets the complete list so far, whenever it grows. So an analysis that times out
/// has still reported what it found.
struct Listener {
  std::function<void(const std::vector<Problem>&)> on_problems;
  std::function<void(const std::vector<Remark>&)> on_remarks;
};

/// Runs no kernel and writes no file, but takes as long as the program's loops do.
void analyse(const Document& document, const DraftFinder& draft_of, const Compiler& compiler,
             const Options& options, const Listener& listener);

/// Says that part of the file went unchecked, on its first heading.
Problem unchecked(const Document& document, const std::string& reason);

}  // namespace logos::lsp
