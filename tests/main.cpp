#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string_view>

#include "tests/golden.h"

namespace {
bool refresh_golden = false;
}  // namespace

void logos::check_golden(const std::filesystem::path& path, const std::string& text) {
  const std::filesystem::path file = LOGOS_SOURCE_DIR / path;
  if (refresh_golden) {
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
  refresh_golden = std::count(argv, argv + argc, std::string_view("--refresh-golden")) > 0;
  return doctest::Context(argc, argv).run();
}
