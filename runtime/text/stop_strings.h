// Ends a generated text at a stop string, which may span several tokens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace logos {

inline constexpr size_t kMostStopStrings = 64;
inline constexpr size_t kMostStopBytes = 1024;

/// Throws an Error if there are too many, or if one is empty, too long or not UTF-8.
void check_stop_strings(const std::vector<std::string>& stops);

/// A TextStream that ends before the first stop string. It holds back any text that could be the
/// start of one, so nothing that it has given has to be taken back.
class StoppingStream {
 public:
  StoppingStream(Tokenizer tokenizer, std::vector<std::string> stops);

  /// The text that is now certain, which may be none yet.
  std::string push(int64_t id);

  /// What was held back, at the end of a text.
  std::string finish();

  bool has_stopped() const { return has_stopped_; }

  /// The bytes of text so far, with those that are held back. The next token's text starts here.
  size_t decoded_bytes() const { return decoded_bytes_; }

 private:
  std::string release(const std::string& text, bool is_last);

  TextStream stream_;
  std::vector<std::string> stops_;
  std::string held_;
  size_t decoded_bytes_ = 0;
  bool has_stopped_ = false;
};

/// The length of the longest end of `text` that is the start of `marker`, but not all of it.
size_t unfinished_match(std::string_view text, std::string_view marker);

}  // namespace logos
