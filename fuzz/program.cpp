// The input is a LOGOS program. It is read as an editor would, traced, and run on the reference.
#include <algorithm>
#include <array>
#include <cctype>
#include <random>

#include "frontend/frontend.h"
#include "frontend/outline.h"
#include "fuzz/support.h"
#include "ir/reference.h"
#include "runtime/system/home.h"

namespace {

constexpr auto kAwkwardValues = std::to_array<std::string_view>(
    {"0", "1", "2", "3", "-1", "33", "0.5", "1e308", "(0.0 / 0.0)", "4294967297", "68719476736",
     "9223372036854775807", "(-9223372036854775807 - 1)", "[]", "[1]", "true", "\"\""});

/// The names and numbers after the first heading of code.
std::vector<std::string_view> values_in(std::string_view text) {
  std::vector<std::string_view> values;
  for (size_t start = text.find("## "); start < text.size();) {
    const size_t end = std::min(text.find_first_of(" \n().,:[]", start), text.size());
    const auto first = static_cast<unsigned char>(text[start]);
    if (std::isupper(first) != 0 || std::isdigit(first) != 0) {
      values.push_back(text.substr(start, end - start));
    }
    start = end + 1;
  }
  return values;
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

/// A changed byte seldom gets past the parser, so most mutations put one value for another.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::string text(logos::fuzz::text_of(data, size));
  const std::vector<std::string_view> values = values_in(text);
  std::mt19937 random(seed);
  if (values.empty() || random() % 3 == 0) return LLVMFuzzerMutate(data, size, capacity);
  const auto any_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const std::string_view old = any_of(values);
  const std::string fresh(random() % 2 == 0 ? any_of(values) : any_of(kAwkwardValues));
  text.replace(old.data() - text.data(), old.size(), fresh);
  return text.copy(reinterpret_cast<char*>(data), capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos;
  using namespace logos::fuzz;
  const std::string text(text_of(data, size));
  // A module or a data file with an absolute path could be any file on the machine.
  if (text.find('/', text.find('"')) < text.rfind('"')) return -1;

  Environment environment{.show = [](const std::string&) {},
                          .most_traced_sentences = 2'000,
                          .most_tensor_items = 2'048};
  try {
    const auto program = parse_text(text, folder() / "input.lg", home_folder() / "stdlib");
    templates_of(*source_of(*program), home_folder() / "stdlib");
    names_of(*program);
    for (const std::string& entry : entries_of(*program)) {
      environment.entry = entry;
      trace_program(*program, environment);
      run_program(*program, environment, *make_reference_engine());
    }
  } catch (const Error&) {
    // A refusal is a right answer. Any other exception ends the run as a crash.
  }
  return 0;
}
