#include "runtime/text/chat.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <sstream>

#include "runtime/system/files.h"
#include "runtime/text/chat_formats.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

std::string choices() {
  return fmt::format("--chat-format takes {}", fmt::join(chat_format_names(), ", "));
}

/// `pattern` is strftime's.
std::string with_todays_date(std::string_view pattern) {
  const std::time_t now = std::time(nullptr);
  std::tm today{};
  std::ostringstream text;
  text << std::put_time(localtime_r(&now, &today), std::string(pattern).c_str());
  return text.str();
}

/// Granite 3 puts the date between two strings, and Granite 4 has a variable.
std::optional<std::string> granite_system_message(const ChatTemplate& source) {
  const std::vector<std::string> all = source.strings_from("{");
  for (size_t at = 0; at + 2 < all.size(); ++at) {
    if (all[at].find("Knowledge Cutoff Date") == std::string::npos) continue;
    return all[at] + with_todays_date(all[at + 1]) + all[at + 2] +
           " You are a helpful AI assistant.";
  }
  const std::vector<std::string> strings = source.strings_from("default_system_message");
  return strings.empty() ? std::nullopt : std::optional(strings.front());
}

/// Most templates hold it as a whole turn, in one string.
std::optional<std::string> default_system_message(const ChatTemplate& source,
                                                  const ChatSpelling& spelling) {
  if (spelling.name == "granite") return granite_system_message(source);
  const auto [before, after] = spelling.system;
  if (before.empty()) return std::nullopt;
  for (const std::string& text : source.strings_from("{")) {
    if (!text.starts_with(before) || !text.substr(before.size()).ends_with(after)) continue;
    return text.substr(before.size(), text.size() - before.size() - after.size());
  }
  return std::nullopt;
}

/// Writes turns one after the other.
class Transcript {
 public:
  explicit Transcript(const ChatSpelling& spelling) : spelling_(spelling) {}

  void add_markup(std::string_view text) { passages_.push_back({std::string(text), true}); }

  void add_system(std::string_view text) {
    if (spelling_.system_place == SystemPlace::FirstUserTurn) {
      waiting_system_ = text;
    } else {
      add({with_todays_date(spelling_.system.before), spelling_.system.after}, trimmed(text));
    }
  }

  void add_user(std::string_view text) {
    if (!waiting_system_) return add(spelling_.user, trimmed(text));
    add_markup(spelling_.user.before);
    add(spelling_.system, *waiting_system_);
    waiting_system_.reset();
    add({"", spelling_.user.after},
        spelling_.trimming == Trimming::Turns ? without_trailing_space(text) : trimmed(text));
  }

  void add_assistant(std::string_view text) {
    constexpr std::string_view kThoughtEnd = "</think>";
    text = trimmed(text);
    const size_t end = text.rfind(kThoughtEnd);
    if (spelling_.thoughts != Thoughts::Kept && end != std::string_view::npos) {
      text.remove_prefix(end + kThoughtEnd.size());
      while (spelling_.thoughts == Thoughts::DroppedWithNewlines && text.starts_with('\n')) {
        text.remove_prefix(1);
      }
    }
    add(spelling_.assistant, text);
  }

  std::vector<Passage> with_reply_start() {
    if (waiting_system_) add_user("");
    add_markup(spelling_.reply);
    return passages_;
  }

 private:
  std::string_view trimmed(std::string_view text) const {
    if (spelling_.trimming == Trimming::None) return text;
    return without_leading_space(without_trailing_space(text));
  }

  void add(const Turn& turn, std::string_view text) {
    add_markup(turn.before);
    passages_.push_back({std::string(text), false});
    add_markup(turn.after);
  }

  const ChatSpelling& spelling_;
  std::vector<Passage> passages_;
  std::optional<std::string_view> waiting_system_;
};

}  // namespace

std::vector<std::string> chat_format_names() {
  std::vector<std::string> names;
  for (const ChatSpelling& spelling : chat_spellings()) names.emplace_back(spelling.name);
  return names;
}

ChatFormat::ChatFormat(const fs::path& model, const std::string& name)
    : spelling_(spelling_named(name)) {
  if (!name.empty() && spelling_ == nullptr) {
    throw Error(fmt::format("there is no chat format {:?}; {}", name, choices()));
  }
  const std::optional<ChatTemplate> source = ChatTemplate::of(model);
  if (!source) {
    if (spelling_ != nullptr) return;
    throw file_error(
        model, "this model has no chat template, so give it a plain prompt or name a format; " +
                   choices());
  }
  if (spelling_ == nullptr) spelling_ = spelling_of(*source);
  if (spelling_ == nullptr) {
    throw file_error(source->path(),
                     "this chat template is of no known format, so name the nearest; " + choices());
  }
  default_system_ = default_system_message(*source, *spelling_);
}

std::vector<Passage> ChatFormat::spell(const std::vector<Message>& messages) const {
  Transcript transcript(*spelling_);
  transcript.add_markup(spelling_->start);
  if (messages.empty() || messages.front().role != "system") {
    if (default_system_) {
      transcript.add_system(*default_system_);
    } else if (spelling_->system_place == SystemPlace::OwnTurnAlways) {
      transcript.add_system("");
    }
  }
  for (const Message& message : messages) {
    require_utf8(message.content);
    if (message.role == "user") {
      transcript.add_user(message.content);
    } else if (message.role == "assistant") {
      transcript.add_assistant(message.content);
    } else if (message.role == "system" && &message == &messages.front()) {
      transcript.add_system(message.content);
    } else {
      throw Error(fmt::format(
          "a message has the role {:?}, but must be from the user, the assistant or, if it is the "
          "first, the system",
          message.role));
    }
  }
  return transcript.with_reply_start();
}

std::vector<int64_t> ChatFormat::encode(const Tokenizer& tokenizer,
                                        const std::vector<Message>& messages) const {
  return tokenizer.encode_passages(spell(messages));
}

std::vector<int64_t> ChatFormat::end_tokens(const Tokenizer& tokenizer) const {
  const std::optional<int64_t> id = tokenizer.control_token(spelling_->end);
  return id ? std::vector{*id} : std::vector<int64_t>();
}

std::vector<int64_t> ChatFormat::encode_next_turn(const Tokenizer& tokenizer,
                                                  const std::string& user) const {
  require_utf8(user);
  Transcript transcript(*spelling_);
  // Whatever stands before the end token, the model has written itself.
  const std::string_view after = spelling_->assistant.after;
  transcript.add_markup(after.substr(after.find(spelling_->end)));
  transcript.add_user(user);
  return tokenizer.encode_passages(transcript.with_reply_start());
}

}  // namespace logos
