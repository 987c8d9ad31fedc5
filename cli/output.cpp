#include "cli/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "frontend/faults.h"
#include "ir/files_read.h"
#include "runtime/system/files.h"

namespace logos::cli {
namespace {

namespace fs = std::filesystem;

/// What `explain`, `score` or `embed` put in a model's folder before is no part of the model.
bool is_earlier_output(const fs::path& file) {
  if (file.extension() == ".html" || fs::is_empty(file)) return true;
  // A safetensors header follows its length, and lists the tensors. Only we write these.
  for (const std::string_view header : {R"({"logits":{)", R"({"embeddings":{)"}) {
    std::string start(sizeof(uint64_t) + header.size(), '\0');
    std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
    if (start.ends_with(header)) return true;
  }
  return false;
}

/// A command may leave some of them unread, as `score --tokens` does the tokenizer.
bool is_file_of(const fs::path& model, const fs::path& file) {
  std::error_code unreachable;
  const fs::recursive_directory_iterator entries(
      model, fs::directory_options::skip_permission_denied, unreachable);
  return std::any_of(begin(entries), end(entries), [&](const fs::directory_entry& entry) {
    return fs::equivalent(entry, file, unreachable) && !is_earlier_output(entry);
  });
}

}  // namespace

void check_output(const fs::path& output, const fs::path& model) {
  std::error_code unreachable;
  if (!fs::is_regular_file(output, unreachable)) return;
  const auto refuse = [&](std::string_view what) {
    throw file_error(output, fmt::format("is {}, and would be lost; write to another file", what));
  };
  if (was_read(output)) refuse("a file that this command reads");
  if (is_file_of(model, output)) refuse("one of the model's files");
  const fs::path extension = fs::canonical(output, unreachable).extension();
  if (frontend::lowercase(extension.string()) == ".lg") refuse("a program");
}

}  // namespace logos::cli
