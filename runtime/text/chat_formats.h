// The table of chat formats, and the markers by which a template is known to write each.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/text/chat_template.h"

namespace logos {

/// The markup around a message.
struct Turn {
  std::string_view before{};
  std::string_view after{};
};

enum class SystemPlace : uint8_t {
  OwnTurn,
  OwnTurnAlways,  ///< Even if there is no message for it.
  FirstUserTurn,
};

/// Where white space is taken off both ends.
enum class Trimming : uint8_t {
  None,
  Messages,  ///< But not a system message within the user's turn.
  Turns,     ///< A system message within the user's turn and the user's own count as one.
};

/// What becomes of an earlier reply, up to its `</think>`.
enum class Thoughts : uint8_t { Kept, Dropped, DroppedWithNewlines };

struct ChatSpelling {
  std::string_view name;
  std::string_view start{};
  Turn system{};  ///< `before` goes through strftime.
  Turn user{};
  Turn assistant{};
  std::string_view reply{};  ///< Starts the turn that the model is to write.
  std::string_view end{};    ///< The token, within `assistant.after`, with which it stops.
  SystemPlace system_place = SystemPlace::OwnTurn;
  Trimming trimming = Trimming::None;
  Thoughts thoughts = Thoughts::Kept;
};

std::span<const ChatSpelling> chat_spellings();

/// These give null if there is none.
const ChatSpelling* spelling_named(std::string_view name);
const ChatSpelling* spelling_of(const ChatTemplate& source);

}  // namespace logos
