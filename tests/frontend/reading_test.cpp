// Files, sentences and scalars.
#include <doctest/doctest.h>

#include "ir/reference.h"
#include "tests/frontend/support.h"
#include "tests/scratch_folder.h"

namespace logos::testing {
namespace {

std::string shown(const std::string& expression) { return output_of("Show " + expression + "."); }

TEST_CASE("a file reads the same however it was saved") {
  for (const char* file : {
           "## Main\nIf true:\n    Show \"é\".\n",
           "## Main\r\nIf true:\r\n    Show \"é\".\r\n",
           "## Main\rIf true:\r    Show \"é\".",
           "\xEF\xBB\xBF## Main\nIf true:\n\tShow \"é\".",
           "# A title\n\nShow this, caf\xE9.\n\n## MAIN\n\n  IF TRUE:\n\n# note\n     sHoW \"é\" .",
           "## Main\nIf\u00A0true:\n\u00A0\u00A0Show “é”.  # caf\xE9\n## To the reader\nShow 2.",
           "```\n## Main\nShow 2.\n```\n## Use cases\n## Main:\n```\nIf true: Show \"é\".\n```\n",
           "## Main\nIf true:\n\tLet s be \"é\".\n    Show\n        s.\n### Show 2.",
       }) {
    CHECK_MESSAGE(output_of(file) == "é\n", file);
  }
}

TEST_CASE("a word processor's spaces, dashes and quotation marks read as typed") {
  for (const char* space : {"\u00A0", "\u202F", "\u2003", "\u2009", "\u3000"}) {
    std::string program = "@##@Main@\nIf@true:\n@@Show@1.\n## Notes";
    for (size_t at = 0; (at = program.find('@')) != std::string::npos;)
      program.replace(at, 1, space);
    CHECK_MESSAGE(output_of(program) == "1\n", program);
  }
  CHECK(output_of("## Main\n# a\u2028note\n\u200BShow\u200B 1.\nShow\f2.\n\uFEFF## Notes\nx") ==
        "1\n2\n");
  CHECK(shown("[3 – 1, 3 — 1, 3 ‑ 1, −3, 5e−1, “{3 – 1}”]") == "[2, 2, 2, -3, 0.5, 2]\n");
  CHECK(shown("[1 ≤ 2, 1 ≥ 2, 1 ≠ 2]") == "[true, false, true]\n");
  CHECK(output_of(
            "## To f –> Int:\nReturn 1.\n## To g → Int:\nReturn 2.\n## Main\nShow f() + g().") ==
        "3\n");
  for (const char* text : {"“a”", "”a”", "„a“", "“a\"", "\"a”"}) {
    CHECK_MESSAGE(shown(text) == "a\n", std::string(text));
  }
}

TEST_CASE("a text keeps every character as it was typed") {
  const std::string words = "it’s\u00A0– e\u0301 \uFFFD\u2029";
  CHECK(shown('"' + words + " “so”\"") == words + " “so”\n");
  CHECK(shown("“\"so\" \\“so\\” \\é”") == "\"so\" “so” \\é\n");
  CHECK(shown("[length of \"é名😀\", \"é名😀\"[2], \"é名😀\"[-1]]") == "[3, 名, 😀]\n");
}

TEST_CASE("an accent is the same whether it is one character or two") {
  CHECK(output_of("## To de\u0301ja (é: Int):\nReturn e\u0301.\n## Main\n"
                  "Let µ be 1.\nShow déja(µ).") == "1\n");
}

TEST_CASE("a name may hold a script's own signs") {
  CHECK(output_of("Let x˚ be 1.\nLet ㎡ be 2.\nShow x˚ + ㎡.") == "3\n");
}

TEST_CASE("Markdown's fences, rules and comments are not code") {
  for (const char* file : {
           "~~~\n## Main\nShow 2.\n~~~\n## Main\n~~~logos\nShow 1.\n~~~",
           "````\n```\n## Main\n````\n## Main\nShow 1.",
           "```x``` is code\n## Main\nShow 1.\n## Notes\n```\nx\n```",
           "A title\n~~~~~~~\n## Main\nShow 1.",
           "---\ntitle: x\n---\n## Use “layers”.\n## Main\nShow 1.\n\n---\n* * *\n## Notes",
           "## Main\n<!-- Show 2.\nShow 3. -->\nShow 1. <!-- one -->",
       }) {
    CHECK_MESSAGE(output_of(file) == "1\n", std::string(file));
  }
}

TEST_CASE("a module reads as a main program does") {
  const ScratchFolder folder;
  folder.write("mes idées/Dé.MD",
               "\uFEFF# Caf\xE9\r\n##\u00A0TO less (n: INT):\r\n\tRETURN n – 1.");
  folder.write("wide.lg", std::string("\xFF\xFE#\0#\0", 6));
  const auto use = [&](const std::string& name) {
    return parse_file(folder.write("a.md", "## USE “" + name + "”\n## Main\nReturn less(3)."), {});
  };
  CHECK(run_program(*use("mes idées/Dé.MD"), {}, *make_reference_engine()).at(0).tensor.int_at(0) ==
        2);
  CHECK_THROWS_WITH(use("wide"), doctest::Contains("wide.lg:1:1: error[E0101]"));
}

TEST_CASE("any word can be a name") {
  for (const char* word :
       {"a",       "an",   "A",     "at",  "be", "by",   "each",   "first",  "for",
        "from",    "gate", "if",    "in",  "is", "item", "last",   "length", "let",
        "mutable", "next", "not",   "of",  "on", "or",   "plus",   "row",    "rows",
        "set",     "show", "state", "the", "to", "up",   "weight", "with",   "größe"}) {
    std::string program = R"(Let @ be 2.
Let T be the tensor [[1, 2], [3, 4]].
Set @ to @ - 1.
Increase @ by @.
Set item @ of T to @ * 10.
Repeat for i from @ to @:
    Show [row @ of T, item @ of T, the first @ of every @ of T scaled by @].
Repeat for @ in [7]:
    Show "{@}".)";
    for (size_t at = 0; (at = program.find('@')) != std::string::npos;)
      program.replace(at, 1, word);
    CHECK_MESSAGE(output_of(program) == "[[3, 4], 20, [2, 40, 6, 8]]\n7\n", std::string(word));
  }
}

TEST_CASE("operators bind as the manual says") {
  CHECK(shown("[-2 ** 2, 2 ** 3 ** 2, 2 ** -1, 10 - 3 - 2, 2 + 3 times 4]") ==
        "[-4, 512, 0.5, 5, 14]\n");
  CHECK(shown("[length of [1, 2] - 1, item 1 + 1 of [5, 6] * 10, [[1, 2]][1][-1]]") ==
        "[1, 60, 2]\n");
  CHECK(shown("[true or 1 / 0 is 1, false and 1 / 0 is 1, not 1 is 2]") == "[true, false, true]\n");
  CHECK(shown("rmsnorm of (the tensor [1]) plus (the tensor [-3]) with weight (the tensor [5]) "
              "with epsilon 0 plus the tensor [1]") == "[-4]\n");
}

TEST_CASE("Int arithmetic is exact or an error") {
  CHECK(shown("[7 // -2, -8 // 2, 7 % -2, 7.5 // 2, 9007199254740993 + 0, 1_000]") ==
        "[-4, -4, 1, 3, 9007199254740993, 1000]\n");
  const std::string least = "Let least be -9223372036854775807 - 1.\n";
  CHECK(output_of(least + "Show [least % -1, (-2) ** 63 is least].") == "[0, true]\n");
  for (const char* fault : {"least - 1", "least / -1", "least // -1", "-least", "abs(least)",
                            "least * 2", "floor(1e19)", "round(sqrt(-1))"}) {
    CHECK_MESSAGE(codes_of(least + "Show " + fault + ".") == Names{"E0401"}, std::string(fault));
  }
}

TEST_CASE("random Ints stay in their range, even at the end of an Int's") {
  for (const std::string end : {"9223372036854775807", "9007199254740993"}) {
    CHECK(shown("a random 1 by 1 tensor of Int from " + end + " to " + end) == '[' + end + "]\n");
  }
}

TEST_CASE("Reals show their shortest digits with no exponent") {
  CHECK(shown("[2.0, 0.1 + 0.2, 1.5e-7, 1e23, 1.2345678901234567e16]") ==
        "[2, 0.30000000000000004, 0.00000015, 100000000000000000000000, 12345678901234568]\n");
  CHECK(shown("[ln(0), sqrt(-1)]") == "[-inf, NaN]\n");
  CHECK(shown(R"("{{a}} \"b\" #{2:.1} {[1.5]}")") == "{a} \"b\" #2.0 [1.5]\n");
}

TEST_CASE("lists are values") {
  CHECK(output_of(R"(## To grow (xs: Seq of Int):
    Push 9 to xs.
## To grow_in_place (state xs: Seq of Int):
    Push 8 to xs.
## Main
Let xs be [1].
Let grid be [xs, xs].
Set grid[2][1] to 5.
Push 6 to item 2 of grid.
grow(xs).
Call grow_in_place with xs.
Repeat for x in xs:
    Push x to xs.
Let reals be a new Seq of Real.
Push 1 to reals.
Show [grid, xs, reals[1] / 2].)") == "[[[1], [5, 6]], [1, 8, 1, 8], 0.5]\n");
}

TEST_CASE("a name lasts to the end of its block, and a loop's exit leaves only that loop") {
  CHECK(output_of(R"(Let x be 1.
Repeat for i from 1 to 2:
    Let x be x + i.
    While true:
        Break.
    Show x.
Repeat for i from 9223372036854775807 to 9223372036854775807: Show x.
Repeat for i from 1 to 0: Show 0.)") == "2\n3\n1\n");
}

TEST_CASE("a program's function hides a built-in, and may be defined after its use") {
  CHECK(output_of("## Main\nShow [max(1, 2), twice of 3 + 1, add(1, 2)].\n"
                  "## To max (a: Int, b: Int) -> Int:\nReturn 0.\n"
                  "## To twice of (n: Int):\nReturn 2 * n.\n"
                  "## To add (a: Int) and (b: Int):\nReturn a + b.") == "[0, 7, 3]\n");
}

TEST_CASE("a function named like a sentence does not take that sentence over") {
  CHECK(output_of("## To show (x: Int):\n    Show x + 1.\n## Main\nShow 1.\nshow(2).\n"
                  "Call show with 3.") == "1\n3\n4\n");
}

TEST_CASE("functions whose names differ in case are two functions") {
  CHECK(output_of("## To f (x: Int):\n    Return x + 1.\n## To F (x: Int):\n    Return x * 10.\n"
                  "## Main\nShow [f(2), F(2), f 3, F 3].") == "[3, 20, 4, 30]\n");
}

TEST_CASE("an attention's clauses out of their order are refused, not applied to its result") {
  const std::string start = "Let Q be the tensor [3].\nShow ";
  const std::string attention = "attention of Q over Q and Q with 1 head 1 group";
  CHECK(codes_of(start + attention + " capped at 5 scaled by 2.") == Names{"E0213"});
  CHECK(codes_of(start + "relu of " + attention + " with sinks Q capped at 5.") == Names{"E0213"});
  CHECK(output_of(start + attention + " scaled by 2 capped at 5.") == "[3]\n");
  CHECK(output_of(start + '(' + attention + " capped at 5) scaled by 2.") == "[6]\n");
}

TEST_CASE("modules are found beside their user, and may use each other") {
  const ScratchFolder folder;
  folder.write("lib/even.lg", "## Use \"odd\"\n## To even (n: Int):\nReturn n is 0 or odd(n - 1).");
  folder.write("lib/odd.lg", "## Use \"even\"\n## To odd (n: Int):\nReturn n > 0 and even(n - 1).");
  const auto main =
      folder.write("é.lg", "## Use \"lib/even\"\n## To other:\nShow 1.\n## Main\nShow even(6).");
  const auto program = parse_file(main, kRoot / "stdlib");
  std::string output;
  run_program(*program, {.show = [&](const std::string& line) { output += line; }},
              *make_reference_engine());
  CHECK(output == "true");
  CHECK(entries_of(*program) == Names{"Main", "other"});
  CHECK_THROWS_AS(parse_file(folder.path(), kRoot / "stdlib"), Error);
}

TEST_CASE("every truncation of a program is run or refused with a place") {
  const std::string program = read_text(kRoot / "examples/phrases.lg");
  for (size_t length = program.find("## To") + 3; length < program.size(); ++length) {
    try {
      results_of(program.substr(0, length));
    } catch (const Error& error) {
      CHECK(std::string(error.what()).starts_with("test.lg:"));
    }
  }
}

}  // namespace
}  // namespace logos::testing
