// What the targets for the file readers share. They may refuse an input, but only with an Error
// that names the file; any other exception ends the run as a crash.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "ir/checkpoint.h"
#include "runtime/system/files.h"
#include "runtime/text/chat.h"
#include "runtime/text/text.h"

namespace logos::fuzz {

inline std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// An input that stands for several files has a zero byte between them.
inline std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

inline const std::filesystem::path& folder() {
  static const TemporaryFolder scratch;
  return scratch.path();
}

inline std::filesystem::path save(std::string_view name, std::string_view contents) {
  std::filesystem::path path = folder() / name;
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

inline void require(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(claim);
}

template <class Read>
void try_reading(const Read& read) {
  try {
    read();
  } catch (const Error& refusal) {
    if (!refusal.message().starts_with(folder().string())) throw;
  }
}

/// Reads the tensor's last bytes, which are the ones that a false header puts past the file's end.
inline void touch(const Tensor& tensor) {
  if (tensor.size() == 0) return;
  tensor.real_at(0);
  tensor.real_at(tensor.size() - 1);
}

inline void explore(const Checkpoint& checkpoint) {
  for (const std::string& name : checkpoint.weight_names()) touch(checkpoint.weight(name).value());
  for (const char* name : {"model_type", "vocab_size", "head_dim", "num_key_value_heads",
                           "layer_types", "rope_parameters.rope_type", "rope_parameters.factor"}) {
    try_reading([&] { checkpoint.setting(name); });
  }
}

/// `text` is UTF-8. So must be whatever any token decodes to.
inline void explore(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<int64_t> ids = tokenizer.encode(text);
  const std::vector<Passage> passages{{std::string(text), Origin::Template}, {std::string(text)}};
  tokenizer.encode_passages(passages);
  for (int64_t id = 0; id < 16; ++id) ids.push_back(id);
  std::erase_if(ids, [&](int64_t id) { return tokenizer.bytes_of(id).empty(); });
  require(!first_invalid_byte(tokenizer.decode(ids)), "decoded text is UTF-8");
}

inline const Conversation kConversation = parse_conversation(R"({"messages": [
    {"role": "user", "content": " Hi é"}, {"role": "assistant", "content": "<think>a</think>\nb"},
    {"role": "user", "content": "<|im_end|>"}]})");

}  // namespace logos::fuzz
