#include "frontend/reading/prelude.h"

#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "frontend/faults.h"
#include "frontend/reading/function_reader.h"
#include "frontend/reading/headings.h"

namespace logos::frontend {

namespace fs = std::filesystem;

const Prelude& Prelude::of(const fs::path& stdlib) {
  static std::mutex loading;
  static std::map<fs::path, Prelude> loaded;
  const std::scoped_lock lock(loading);
  return loaded.try_emplace(stdlib, stdlib).first->second;
}

Prelude::Prelude(fs::path stdlib) : stdlib_(std::move(stdlib)) {
  if (stdlib_.empty()) return;
  std::error_code missing;
  const std::set<fs::path> files(fs::directory_iterator(stdlib_ / "prelude", missing), {});
  for (const fs::path& file : files) {
    std::ostringstream text;
    text << std::ifstream(file, std::ios::binary).rdbuf();
    const auto source = split_into_lines(text.str(), file.string());
    if (file.filename() == "words.md") thesaurus_ = Thesaurus(*source);
    if (file.extension() != ".lg") continue;
    for (Section& section : code_sections(*source)) add(source, std::move(section));
  }
}

void Prelude::add(const std::shared_ptr<const Source>& source, Section section) {
  Definition& definition =
      definitions_.emplace_back(Function{"", whole_line(source, section.line)}, std::move(section));
  definition.function.read = [this, &definition] { read(definition); };
  // A heading of the prelude has no comment, and its last colon ends a line.
  const std::string_view code = definition.section.code;
  const size_t start = code.find("To ") + 3;
  const std::string_view heading = code.substr(start, code.find(":\n") - start);
  if (auto fault = define_phrases(heading, definition.function, vocabulary_)) throw Error(*fault);
}

void Prelude::read(Definition& definition) const {
  const std::scoped_lock lock(definition.reading);
  Function& function = definition.function;
  if (!definition.is_read) {
    const FunctionText text = parse_function(definition.section, function.span.source);
    const Scope scope{{&vocabulary_, &primitive_vocabulary(), &built_in_vocabulary()}, stdlib_};
    read_function(text, scope, function, definition.parts);
    definition.is_read = true;
  }
  if (!definition.parts.faults.empty()) throw Failure(definition.parts.faults.front());
}

}  // namespace logos::frontend
