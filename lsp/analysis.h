// Reads, traces and compiles an open file, to say what is wrong with it and what it became.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "frontend/frontend.h"
#include "lsp/document.h"
#include "lsp/server.h"

namespace logos::lsp {

/// With the protocol's numbers.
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
  std::vector<Edit> fixes{};  ///< Each puts an offer in place of the faulty sentence; best first.
};

/// Markdown, for a hover over any of the ranges. The first remark that holds a position is meant.
struct Remark {
  std::vector<Range> ranges;
  std::string text;
};

/// Each is called whenever more is known, with all that is known. So an analysis that is cut short
/// has said what it could.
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
