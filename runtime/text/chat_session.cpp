#include "runtime/text/chat_session.h"

#include <algorithm>

#include "runtime/text/text.h"

namespace logos {
namespace {

std::string text_of(const Tokenizer& tokenizer, std::span<const int64_t> tokens) {
  TextStream stream(tokenizer);
  std::string text;
  for (const int64_t token : tokens) text += stream.push(token);
  return text + stream.finish();
}

std::vector<Passage> without_first_bytes(std::vector<Passage> passages, size_t count) {
  for (Passage& passage : passages) {
    const size_t dropped = std::min(count, passage.text.size());
    passage.text.erase(0, dropped);
    count -= dropped;
  }
  return passages;
}

}  // namespace

ChatSession::ChatSession(ChatFormat format, Tokenizer tokenizer,
                         const std::optional<std::string>& system)
    : format_(std::move(format)), tokenizer_(std::move(tokenizer)) {
  if (system) add("system", *system);
}

void ChatSession::add(const char* role, const std::string& text) {
  require_utf8(text);
  conversation_.messages.push_back({{"role", role}, {"content", text}});
}

std::vector<Passage> ChatSession::add_turn(const std::optional<std::string>& reply,
                                           const std::string& user) {
  if (reply) add("assistant", *reply);
  add("user", user);
  std::vector<Passage> passages = format_.spell(conversation_);
  text_.clear();
  for (const Passage& passage : passages) text_ += passage.text;
  return passages;
}

ChatSession ChatSession::after(std::span<const int64_t> reply, const std::string& user) const {
  ChatSession next = *this;
  if (prompt_.empty()) {
    next.prompt_ = tokenizer_.encode_passages(next.add_turn(std::nullopt, user));
    return next;
  }
  // Models such as gpt-oss set their thoughts off with tokens that only a template may write.
  const auto last_mark = std::find_if(reply.rbegin(), reply.rend(), [&](int64_t token) {
    return tokenizer_.origin_needed_by(token) == Origin::Template;
  });
  const std::string answer = text_of(tokenizer_, {last_mark.base(), reply.end()});
  std::vector<Passage> passages = next.add_turn(answer, user);
  if (answer.starts_with(' ') && next.text_.starts_with(text_ + ' ' + answer)) {
    // The template puts a space before a reply, and the model has written that space itself.
    next = *this;
    passages = next.add_turn(answer.substr(1), user);
  }

  // Only from a control token on does the rest get the same tokens alone as it does in the whole.
  const std::string seen = text_ + text_of(tokenizer_, reply);
  if (!next.text_.starts_with(seen) ||
      !tokenizer_.control_token_at(std::string_view(next.text_).substr(seen.size()))) {
    next.prompt_ = tokenizer_.encode_passages(passages);
    return next;
  }
  const std::vector<int64_t> rest =
      tokenizer_.encode_passages(without_first_bytes(passages, seen.size()));
  next.prompt_.insert(next.prompt_.end(), reply.begin(), reply.end());
  next.prompt_.insert(next.prompt_.end(), rest.begin(), rest.end());
  return next;
}

}  // namespace logos
