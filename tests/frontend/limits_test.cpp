// The limits on reading and tracing. tests/python/test_limits.py has those that take long to reach.
#include <doctest/doctest.h>
#include <fmt/format.h>
#include <pthread.h>

#include "frontend/reading/program.h"
#include "tests/frontend/support.h"
#include "tests/scratch_folder.h"

namespace logos::testing {
namespace {

using namespace frontend;

/// As small as the smallest that a system gives by default.
void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{512} << 10U);
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, start, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

std::string nested(const std::string& open, const std::string& inside, const std::string& close,
                   int depth) {
  return repeated(open, depth) + inside + repeated(close, depth);
}

/// `pattern` for each number from 0, which stands in its `{0}`.
std::string numbered(const std::string& pattern, int count) {
  std::string all;
  for (int number = 0; number < count; ++number) all += fmt::format(fmt::runtime(pattern), number);
  return all;
}

std::vector<std::string> programs_past_a_limit() {
  const std::string chain = repeated(" + 1", 200);
  return {
      repeated("If true: ", 101) + "Show 1.",
      "Show " + nested("(", "1", ")", 101) + ".",
      "Show \"{" + nested("(", "1", ")", 50) + "}\".",
      "Let x: " + repeated("Seq of ", 101) + "Int be [].",
      "Show a new " + repeated("Seq of ", 200) + "Int.",
      "Show " + repeated("- ", 450) + "1.",
      "Show 1" + repeated(" + 1", 250) + ".",
      "Show ((1" + chain + ")" + chain + ")" + chain + ".",
      "Let X be a 4294967296 by 4294967296 tensor of Real.",
      "Let X be a 1 by 1 tensor.\nShow X reshaped to 68719476736 by 268435456.",
      "Let X be a 300000 by 1 tensor.\nShow X matmul transpose of X.",
      "Let xs be [1].\nWhile true:\n    Set xs to [xs].",
      "Let xs be [[1]].\nWhile true:\n    Push xs to xs[1].",
      "Let xs be [1].\nWhile true:\n    Push xs to xs.",
      "Let s be \"ab\".\nWhile true:\n    Set s to \"{s}{s}\".",
      "## To f:\n    f().\n## Main\nf().",
      "## To f (n: Int):\n    Return " + repeated("- ", 300) + "f(n).\n## Main\nShow f(1).",
      std::string("## To f (x: Real):\n    Repeat for k from 1 to 500: Set x to x + 1.\n"
                  "    Return x.\n## Main\nShow a 1 by 1 tensor whose item at i and j is f(i)."),
  };
}

TEST_CASE("what is past a limit is refused, on a small stack too") {
  for (const std::string& program : programs_past_a_limit()) {
    INFO(program.substr(0, 80));
    Names codes;
    on_small_stack([&] { codes = codes_of(program); });
    CHECK(codes == Names{"E0406"});
    CHECK(codes_of(program) == Names{"E0406"});
  }
}

TEST_CASE("what is just within a limit runs; on a small stack it runs or is refused") {
  const std::string words = repeated(" w", 400);
  for (const std::string& program : {
           repeated("If true: ", 100) + "Show " + nested("(", "1", ")", 100) + ".",
           "Show \"{" + nested("(", "1", ")", 49) + "}\".",
           "Let x: " + repeated("Seq of ", 100) + "Int be [].\nShow 1.",
           "Show 1" + repeated(" * 1", 249) + ".",
           "Show " + repeated("- ", 390) + "1.",
           "## To go" + words + " (n: Int):\nReturn n.\n## Main\nShow " +
               nested("go" + words + " (", "1", ")", 5) + ".",
           std::string("## To f (n: Int):\n    If n is 0: Return 1.\n    Return f(n - 1).\n"
                       "## Main\nShow f(1999)."),
       }) {
    INFO(program.substr(0, 80));
    std::string output;
    on_small_stack([&] { output = output_of(program); });
    CHECK((output == "1\n" || output.find("KB of stack") != std::string::npos));
    CHECK(output_of(program) == "1\n");
  }
}

TEST_CASE("the ways to group a phrase's words are not each tried") {
  const std::string phrase =
      "## To amass (x: Int)" + numbered(" plus (x{0}: Int)", 14) + " in all:\nReturn x0.\n";
  const std::string ones = "## Main\nShow amass 1" + repeated(" plus 1", 60);
  CHECK(output_of(phrase + ones + " in all.") == "1\n");
  CHECK(codes_of(phrase + ones + ".") == Names{"E0203"});
}

TEST_CASE("a loop is endless only if nothing can end it") {
  const auto can_end = [](const std::string& condition, const std::string& body) {
    const auto program = parse(
        "## To bump (state n: Int):\nIncrease n by 1.\nReturn n.\n"
        "## To f (state s: Int, state t: Int, i: Int, xs: Seq of Int):\n"
        "While " +
        condition + ":\n    " + body);
    const Block& block = program->modules.front().functions.back().body;
    return std::get<While>(block.statements.at(0).form).can_end;
  };
  for (const char* body : {"Increase i by 1.", "bump(i).", "If true: Break.", "Pop from xs into i.",
                           "Repeat for x in xs: Return.", "While true: Set i to 3.", "Brake."}) {
    CHECK_MESSAGE(can_end("i < 3", body), std::string(body));
  }
  CHECK(can_end("bump(i) < 3", "Show 1."));
  CHECK(can_end("xs[1] < 3", "Set xs[1] to 3."));
  CHECK(can_end("s < 3", "Increase t by 1."));
  for (const char* body :
       {"Show i.", "Push i to xs.", "While true: Break.", "Let i be 0.\n    Increase i by 1."}) {
    CHECK_MESSAGE(!can_end("i < 3", body), std::string(body));
  }
}

TEST_CASE("what leaves a list no longer counts against it") {
  CHECK(output_of("Let big be [1].\nRepeat for i from 1 to 23: Set big to [big, big].\n"
                  "Let xs be [[1]].\nRepeat for i from 1 to 9:\n    Push big to xs.\n"
                  "    Pop from xs.\n    Set xs[1] to [big].\n    Set xs[1][1] to 1.\nShow xs.") ==
        "[[1]]\n");
}

TEST_CASE("a list that was converted for a call is converted anew once it changes") {
  CHECK(output_of("## To half (xs: Seq of Real):\nPush 9 to xs.\nReturn xs[-2] / 2.\n## Main\n"
                  "Let xs be [1].\nShow [half(xs), half(xs)].\nPush 3 to xs.\n"
                  "Show [half(xs), xs[2] / 2].") == "[0.5, 0.5]\n[1.5, 1]\n");
}

TEST_CASE("modules may form a ring of any length") {
  constexpr int kModules = 1000;
  const ScratchFolder folder;
  for (int number = 0; number < kModules; ++number) {
    folder.write(fmt::format("{}.lg", number),
                 fmt::format("## Use \"{}\"", (number + 1) % kModules));
  }
  size_t loaded = 0;
  on_small_stack([&] { loaded = parse_file(folder.path() / "0.lg", {})->modules.size(); });
  CHECK(loaded == kModules);
}

TEST_CASE("a caller can lower the limits on tracing") {
  const std::string program = "Repeat for i from 1 to 9: Let X be a random 3 by 3 tensor.";
  CHECK_NOTHROW(trace(program, {.most_traced_sentences = 10, .most_tensor_items = 9}));
  CHECK_THROWS_WITH(trace(program, {.most_traced_sentences = 9}), doctest::Contains("E0406"));
  CHECK_THROWS_WITH(trace(program, {.most_tensor_items = 8}), doctest::Contains("E0406"));
}

}  // namespace
}  // namespace logos::testing
