// How large a request may be. docs/serve.md lists these.
#pragma once

#include <cstdint>

namespace logos::serve {

inline constexpr int64_t kMostBodyBytes = 8 << 20;
inline constexpr int64_t kMostJsonDepth = 64;
inline constexpr int64_t kMostJsonValues = 1 << 20;

/// An object keeps its keys in order, for chat templates, and so finds one by a linear search.
inline constexpr int64_t kMostJsonKeys = 1024;

inline constexpr int64_t kMostChoices = 128;
inline constexpr int64_t kMostAlternatives = 20;
inline constexpr int64_t kMostInputs = 2048;

/// The log probabilities that one reply may come to hold, since it is built in memory.
inline constexpr int64_t kMostLogProbabilities = 1 << 21;

/// A text of more bytes than this for each token of the context is refused without tokenizing it.
inline constexpr int64_t kMostBytesPerToken = 128;

}  // namespace logos::serve
