#include "cli/prompts.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <iostream>

#include "runtime/ranks.h"
#include "runtime/system/files.h"
#include "runtime/text/text.h"

namespace logos::cli {
namespace {

constexpr size_t kMostPromptBytes = 1 << 26;
constexpr const char* kStandardInput = "-";

std::string read_all(std::istream& stream, const std::string& name) {
  std::string bytes;
  for (std::array<char, 65536> block{}; stream;) {
    bytes.append(block.data(), stream.read(block.data(), block.size()).gcount());
    if (bytes.size() <= kMostPromptBytes) continue;
    throw file_error(name, fmt::format("has more than {} bytes", kMostPromptBytes));
  }
  if (!stream.eof()) throw file_error(name, "cannot be read");
  return text_in_file(std::move(bytes), name);
}

/// As it stands, line ends included, but without a byte order mark. The first rank reads for all.
std::string read_prompt(const std::string& file) {
  if (ranks().index != 0) return from_first_rank("");
  if (file == kStandardInput) return from_first_rank(read_all(std::cin, "standard input"));
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw file_error(file, fmt::format("cannot be read: {}", std::strerror(errno)));
  return from_first_rank(read_all(stream, file));
}

}  // namespace

std::vector<std::string> read_prompts(const Arguments& arguments) {
  std::vector<std::string> prompts = arguments.prompts;
  const auto is_piped = [&](size_t index) { return prompts[index] == kStandardInput; };
  if (std::ranges::count_if(arguments.prompt_files, is_piped) > 1) {
    throw UsageError("standard input can give only one prompt");
  }
  for (const size_t index : arguments.prompt_files) prompts[index] = read_prompt(prompts[index]);
  if (!prompts.empty()) return prompts;

  if (arguments.chat && arguments.json) throw UsageError("--json needs --prompt");
  if (arguments.chat) return {};
  const bool is_typed = on_any_rank(ranks().index == 0 && isatty(STDIN_FILENO) != 0);
  if (std::string piped = is_typed ? "" : read_prompt(kStandardInput); !piped.empty())
    return {piped};
  throw UsageError(
      "generate needs --prompt, --prompt-file or a text from a pipe, or --chat for a conversation");
}

}  // namespace logos::cli
