#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <fstream>
#include <sstream>
#include <vector>

#include "tests/flags.h"
#include "tests/golden.h"

namespace {
std::vector<std::string> words;
}  // namespace

std::optional<std::string> logos::test_flag(const std::string& name) {
  for (const std::string& word : words) {
    if (word == "--" + name) return "";
    if (word.starts_with("--" + name + "=")) return word.substr(word.find('=') + 1);
  }
  return std::nullopt;
}

void logos::check_golden(const std::filesystem::path& path, const std::string& text) {
  const std::filesystem::path file = LOGOS_SOURCE_DIR / path;
  if (test_flag("refresh-golden")) {
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << text;
  }
  INFO(file.string(), " (if the change is meant, run `./dev golden` and review the diff)");
  const std::ifstream stream(file, std::ios::binary);
  CHECK(stream.is_open());
  std::ostringstream golden;
  golden << stream.rdbuf();
  CHECK(text == golden.str());
}

int main(int argc, char** argv) {
  words.assign(argv + 1, argv + argc);
  return doctest::Context(argc, argv).run();
}
