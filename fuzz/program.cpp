// The input is a LOGOS program. It is read as an editor would, traced, and run on the reference.
#include "frontend/frontend.h"
#include "frontend/outline.h"
#include "fuzz/support.h"
#include "ir/reference.h"
#include "runtime/home.h"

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
