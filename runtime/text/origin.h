// Who wrote a part of a chat prompt, which decides the control tokens that it may spell.
#pragma once

#include <cstdint>
#include <string>

namespace logos {

/// Each may spell what those before it may.
enum class Origin : uint8_t {
  User,       ///< No control token. Tools and their results count as the user's.
  Assistant,  ///< The markers of thoughts and tool calls. A system message counts as this.
  Template,   ///< Any token, such as the one that ends a turn.
};

struct Passage {
  std::string text;
  Origin origin = Origin::User;
};

}  // namespace logos
