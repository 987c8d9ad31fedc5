#include "runtime/text/stop_strings.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/diagnostic.h"
#include "runtime/text/text.h"

namespace logos {

void check_stop_strings(const std::vector<std::string>& stops) {
  if (stops.size() > kMostStopStrings) {
    throw Error(fmt::format("there can be at most {} stop strings", kMostStopStrings));
  }
  for (const std::string& stop : stops) {
    if (stop.empty()) throw Error("a stop string cannot be empty");
    if (stop.size() > kMostStopBytes) {
      throw Error(fmt::format("a stop string can have at most {} bytes", kMostStopBytes));
    }
    if (first_invalid_byte(stop)) throw Error("a stop string is not UTF-8");
  }
}

size_t unfinished_match(std::string_view text, std::string_view marker) {
  size_t length = std::min(text.size(), marker.size() - 1);
  while (!text.ends_with(marker.substr(0, length))) --length;
  return length;
}

StoppingStream::StoppingStream(Tokenizer tokenizer, std::vector<std::string> stops)
    : stream_(std::move(tokenizer)), stops_(std::move(stops)) {
  check_stop_strings(stops_);
}

std::string StoppingStream::push(int64_t id) { return release(stream_.push(id), false); }

std::string StoppingStream::finish() { return release(stream_.finish(), true); }

// Both the text and the stop strings are UTF-8, so every cut falls between two characters.
std::string StoppingStream::release(const std::string& text, bool is_last) {
  if (has_stopped_) return "";
  decoded_bytes_ += text.size();
  held_ += text;
  size_t match = std::string::npos;
  size_t doubtful = 0;
  for (const std::string& stop : stops_) {
    match = std::min(match, held_.find(stop));
    if (!is_last) doubtful = std::max(doubtful, unfinished_match(held_, stop));
  }
  has_stopped_ = match != std::string::npos;
  std::string certain = held_.substr(0, has_stopped_ ? match : held_.size() - doubtful);
  held_.erase(0, certain.size());
  return certain;
}

}  // namespace logos
