// Loads a file and the modules that it uses.
#include <algorithm>
#include <fstream>
#include <sstream>

#include "frontend/faults.h"
#include "frontend/frontend.h"
#include "frontend/reading/function_reader.h"

namespace logos {
namespace frontend {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string read_file(const fs::path& path) {
  const std::ifstream stream(path, std::ios::binary);
  std::error_code ignored;
  if (!stream || fs::is_directory(path, ignored)) {
    throw Error("cannot read the program " + path.string());
  }
  std::ostringstream text;
  text << stream.rdbuf();
  return std::move(text).str();
}

class Loader {
 public:
  Loader(Program& program, fs::path stdlib, DraftFinder draft_of)
      : program_(program), stdlib_(std::move(stdlib)), draft_of_(std::move(draft_of)) {}

  /// The module is listed before those that it uses are loaded, so two may use each other.
  const Module& load(const std::string& text, const std::string& path) {
    const FileText file = parse_structure(text, path);
    Module& module = program_.modules.emplace_back();
    module.path = path;
    module.start = file.start;
    for (const FunctionText& function : file.functions)
      declare_function(function, module, program_);

    Scope scope{{&module.vocabulary}};
    for (const Term& name : file.uses) module.uses.push_back(&use(name, path));
    for (const Module* used : module.uses) scope.vocabularies.push_back(&used->vocabulary);
    scope.vocabularies.push_back(&built_in_vocabulary());
    for (size_t index = 0; index < file.functions.size(); ++index) {
      read_function(file.functions[index], scope, module.functions[index], program_);
    }
    return module;
  }

 private:
  const Module& use(const Term& name, const fs::path& user) {
    fs::path file = name.pieces[0];
    if (file.extension() != ".lg" && file.extension() != ".md") file += ".lg";
    for (const fs::path& folder : {user.parent_path(), stdlib_}) {
      const fs::path path = (folder / file).lexically_normal();
      std::error_code ignored;
      if (!is_file(path) || fs::equivalent(path, user, ignored)) continue;
      const auto loaded = std::ranges::find_if(program_.modules, [&](const Module& module) {
        return fs::equivalent(module.path, path, ignored);
      });
      if (loaded != program_.modules.end()) return *loaded;
      const std::optional<std::string> draft = draft_of_ ? draft_of_(path) : std::nullopt;
      return load(draft ? *draft : read_file(path), path.string());
    }
    throw Error(suggesting(diagnose(Fault::NoModule, name.span, name.pieces[0]), name.pieces[0],
                           standard_modules()));
  }

  std::vector<std::string> standard_modules() const {
    std::vector<std::string> names;
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(stdlib_, ignored)) {
      if (entry.path().extension() == ".lg") names.push_back(entry.path().stem().string());
    }
    return names;
  }

  Program& program_;
  fs::path stdlib_;
  DraftFinder draft_of_;
};

}  // namespace
}  // namespace frontend

std::shared_ptr<const Program> parse_text(const std::string& text, const std::string& path,
                                          const std::filesystem::path& stdlib,
                                          const DraftFinder& draft_of) {
  auto program = std::make_shared<Program>();
  frontend::Loader(*program, stdlib, draft_of).load(text, path);
  return program;
}

std::shared_ptr<const Program> parse_file(const std::filesystem::path& file,
                                          const std::filesystem::path& stdlib) {
  return parse_text(frontend::read_file(file), file.string(), stdlib);
}

std::shared_ptr<const Source> source_of(const Program& program) {
  return program.modules.front().start.source;
}

std::vector<std::string> entries_of(const Program& program) {
  std::vector<std::string> entries;
  for (const frontend::Function& function : program.modules.front().functions) {
    if (!function.is_entry) continue;
    entries.insert(function.name == "Main" ? entries.begin() : entries.end(), function.name);
  }
  return entries;
}

}  // namespace logos
