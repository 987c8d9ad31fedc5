// Free reading: what it must not change, what it refuses, and what it offers.
#include <doctest/doctest.h>

#include <random>

#include "frontend/reading/prelude.h"
#include "tests/frontend/support.h"

namespace logos::testing {
namespace {

using frontend::Element;
using frontend::Phrase;
using frontend::Prelude;
using frontend::Slot;

const std::filesystem::path kStdlib = kRoot / "stdlib";

const std::string kTensors =
    "Let X be the tensor [[1, -2, 3], [4, 5, -6]].\nLet Y be the tensor [[1, 1, 2], [0, 3, 1]].\n"
    "Let S be the tensor [[1, 2], [3, 4]].\n";

std::string shown(const std::string& phrase) {
  return output_of(kTensors + "Show " + phrase + ".");
}

Names offers_for(const std::string& phrase) {
  try {
    results_of(kTensors + "Show " + phrase + ".");
  } catch (const Error& error) {
    return error.diagnostics().front().offers;
  }
  return {"no refusal"};
}

TEST_CASE("commas within parentheses go on with a list of axes") {
  CHECK(shown("(the largest of X over axes 1, 2) * 2") == "10\n");
  CHECK(shown("(the total of X across dims 1, 2) * 2") == "10\n");
}

TEST_CASE("a program's own names and phrases hide the prelude's") {
  CHECK(output_of("## To the mean of (X: a tensor):\n    Return 7.\n## Main\n" + kTensors +
                  "Show [the mean of X, the mean of (X squared)].") == "[7, 7]\n");
  CHECK(output_of("Let pi be 3.\nLet two be 5.\nShow [pi * two, twice pi].") == "[15, 6]\n");
  CHECK(output_of(kTensors + "Let sums be 2.\nShow row sums of X.") == "[4, 5, -6]\n");
  CHECK(shown("row sums of X") == "[2, 3]\n");
}

TEST_CASE("a program's own phrase means the same in a free reading, whatever its words name") {
  for (const std::string phrase : {"the scale", "the score scale", "the usual score scale"}) {
    CHECK_MESSAGE(
        output_of("## To " + phrase + " -> Int:\n    Return 5.\n## Main\nLet scale be 3.\n" +
                  "Show [" + phrase + ", 1].\nShow [" + phrase + ", twice scale].") ==
            "[5, 1]\n[5, 6]\n",
        phrase);
  }
}

TEST_CASE("a list of names stays a list, though its words could spell one phrase") {
  CHECK(output_of("Let permute be the tensor [1, 2].\n"
                  "Show the concatenation of permute and permute along axis 2.") ==
        "[1, 2, 1, 2]\n");
}

TEST_CASE("a loop may say only how many times it runs") {
  CHECK(
      output_of("Let n be 0.\nRepeat 2 times:\n    REPEAT n + 3 TIMES:\n        Increase n by 1.\n"
                "Repeat 0 times:\n    Show 1.\nShow n.") == "9\n");
}

std::string refusal_of(const std::string& sentences) try {
  return "no refusal: " + output_of(sentences);
} catch (const Error& error) {
  return error.what();
}

TEST_CASE("predictions are never compared with every label by mistake") {
  const std::string given =
      "Let Scores be the tensor [[9, 0, 0], [0, 9, 0], [0, 9, 0]].\nLet Labels be the tensor [1, "
      "2, 3] of Int.\n"
      "Let Predicted be the argmax of each row of Scores.\n";
  CHECK(output_of(given + "Show round(3 * (the accuracy of Predicted against Labels)).") == "2\n");
  CHECK(
      output_of(given + "Show the confusion matrix of Predicted against Labels with 3 classes.") ==
      "[1, 0, 0, 0, 1, 0, 0, 1, 0]\n");
  CHECK(refusal_of(given + "Show the accuracy of (Predicted * 0.5) against Labels.")
            .find("two or more classes") != std::string::npos);
  for (const std::string sentence : {"Show the fraction of Predicted that equal Labels.",
                                     "Show the number of places where Predicted equals Labels."})
    CHECK_MESSAGE(refusal_of(given + sentence).find("a column with a row") != std::string::npos,
                  sentence);
}

TEST_CASE("a word of a module that is not used names that module") {
  CHECK(refusal_of("Let Loss be 1.\nTake an AdamW step on Loss.").find("## Use \"training\"") !=
        std::string::npos);
}

TEST_CASE("the spellings of other languages and of plain speech are taken") {
  CHECK(output_of("Let W be a parameter starting from an 8 by 3 tensor of zeros.\nPrint \"{length "
                  "of W} {0.25:.1f}\".\n"
                  "Show [50 is a multiple of 25, 7 is divisible by 2].") ==
        "24 0.2\n[true, false]\n");
}

TEST_CASE("an exact sentence needs no prelude") {
  CHECK_NOTHROW(
      trace_program(*parse_text("## Main\n" + kTensors + "Show relu of X plus Y.", "", {}), {}));
}

TEST_CASE("a language model's modules need no prelude, which would take as long again to load") {
  for (const char* module : {"layers", "attention", "rotation", "decoder", "experts"}) {
    const auto program = parse_file(kStdlib / (module + std::string(".lg")), {});
    for (const Diagnostic& fault : program->faults) FAIL_CHECK(Error(fault).what());
  }
}

TEST_CASE("a sentence with two likely readings is refused, and both are offered") {
  const std::vector<std::pair<std::string, Names>> cases{
      {"S times S", {"Show S matmul S.", "Show S * S."}},
      {"S squared", {"Show S matmul S.", "Show S ** 2."}},
      {"the row means of X ** 2",
       {"Show the row means of (X ** 2).", "Show (the row means of X) ** 2."}},
      {"softmax of X projected by Y",
       {"Show softmax of (X projected by Y).", "Show (softmax of X) projected by Y."}},
      {"abs of X - Y", {"Show abs of (X - Y).", "Show (abs of X) - Y."}},
      {"the logarithm of 1 + Y",
       {"Show the logarithm of (1 + Y).", "Show the (logarithm of 1) + Y."}},
      {"the variance of X",
       {"Show the sample variance of X.", "Show the population variance of X."}},
      {"the sum of X over rows",
       {"Show the sum of X down each column.", "Show the sum of X along each row."}},
      {"S with X[:, 1:1] subtracted from each row",
       {"Show S - X[:, 1:1].", "Show S - (X[:, 1:1]) transposed."}},
      {"0 < X < 2", {"Show 0 < X and X < 2.", "Show (0 < X) < 2."}},
      {"X[:, :-1]", {"Show X[:, :2].", "Show X[:, :3]."}},
  };
  for (const auto& [phrase, offers] : cases) CHECK_MESSAGE(offers_for(phrase) == offers, phrase);
}

TEST_CASE("what has one likely reading is not refused") {
  CHECK(shown("relu of X plus Y") == "[2, 1, 5, 4, 8, 1]\n");
  CHECK(shown("S times X") == "[9, 8, -9, 19, 14, -15]\n");
  CHECK(shown("S times S elementwise") == "[1, 4, 9, 16]\n");
  CHECK(shown("the largest of X minus the smallest of X") == "11\n");
  CHECK(shown("the difference between the largest and smallest values in each row of X") ==
        "[5, 11]\n");
  CHECK(shown("twice X plus Y") == "[3, -3, 8, 8, 13, -11]\n");
  CHECK(shown("argmax of each column of X") == "[2, 2, 1]\n");
}

TEST_CASE("`padded with` a number gives the value outside, in a free reading too") {
  CHECK(shown("a 1 by 3 tensor whose item at i, j is (S padded with -infinity)[i, j]") ==
        shown("a 1 by 3 tensor whose item at i, j is (S padded with ln(0))[i, j]"));
  CHECK(shown("a 1 by 3 tensor whose item at i, j is (S padded with 7)[i, j] * two") ==
        "[2, 4, 14]\n");
}

TEST_CASE("a noun may introduce an operand that starts with `the`") {
  CHECK(shown("S plus the matrix the 2 rows from 1 of S") == "[2, 4, 6, 8]\n");
}

TEST_CASE("words that contradict the rest of a sentence are not ignored") {
  for (const char* phrase :
       {"the sum of each row of X along axis 1", "the sample variance of X dividing by n",
        "X shifted right by 1 row with wraparound", "X padded with 1 row of zeros on the left",
        "the numbers counting down from 1 to 5", "the last differences of X",
        "conv2d of (a 1 by 2 by 5 tensor) with (a 1 by 2 by 3 tensor)"}) {
    CHECK_MESSAGE(shown(phrase).find("error") != std::string::npos, phrase);
  }
  CHECK(shown("the sum of each row of X along axis 2") == "[2, 3]\n");
  CHECK(shown("the sum of (each row of S divided by its sum) down each column, rounded") ==
        "[1, 1]\n");
}

TEST_CASE("a selection is never dropped") {
  for (const char* phrase : {"the sum of X and the negative entries of X",
                             "X and the negative entries of X side by side",
                             "the sum of (the negative entries of X * the positive entries of Y)"})
    CHECK_MESSAGE(shown(phrase).find("E0322") != std::string::npos, phrase);
}

TEST_CASE("a heading whose marks make no sense is refused") {
  for (const std::string heading : {"zap || (X: a tensor)", "zap it -> Axes"}) {
    CHECK(output_of("## To " + heading + ":\n    Return 1.\n## Main\nShow zap it.")
              .starts_with("test.lg:1:4: error[E0109]"));
  }
}

TEST_CASE("the dimensions of a tensor that is left out are not given") {
  CHECK(output_of("## To zap (n: Int) [with (Y: a p by q tensor)]:\n    Return p is given.\n"
                  "## Main\n" +
                  kTensors + "Show [zap 1, zap 1 with X].") == "[false, true]\n");
}

TEST_CASE("the first offer is what another library's words mean") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"np.sum(X, axis=0)", "[5, 3, -3]\n"},
      {"X.sum(dim=1)", "[2, 3]\n"},
      {"sum(X, 1)", "[5, 3, -3]\n"},
      {"torch.clamp(X, 0, 2)", "[1, 0, 2, 2, 2, 0]\n"},
      {"the meen of S", "2.5\n"},
      {"the sum of X along axis 0", "[5, 3, -3]\n"},
      {"S * X", "[9, 8, -9, 19, 14, -15]\n"}};
  for (const auto& [phrase, value] : cases) {
    INFO(phrase);
    const Names offers = offers_for(phrase);
    REQUIRE(!offers.empty());
    CHECK(output_of(kTensors + offers[0]) == value);
  }
}

TEST_CASE("an offer that the shapes do not allow is dropped") {
  CHECK(offers_for("X * S").empty());
}

TEST_CASE("a fault in the standard library is shown at the program's sentence") {
  CHECK(shown("the inverse of X").starts_with("test.lg:5:6: error"));
  CHECK(output_of("## Use \"layers\"\n## Main\n" + kTensors + "Show X activated by \"none\".")
            .starts_with("test.lg:6:6: error"));
}

TEST_CASE("every definition of the prelude can be read") {
  const auto& definitions = Prelude::of(kStdlib).definitions();
  REQUIRE(!definitions.empty());
  for (const Prelude::Definition& definition : definitions)
    CHECK_NOTHROW_MESSAGE(definition.function.read(), definition.function.name);
}

/// Some way through the phrase, with operands of any shape.
std::string sentence_from(const Phrase& phrase, std::mt19937& random) {
  const auto any_of = [&](const Names& words) { return words[random() % words.size()]; };
  std::string text;
  for (size_t index = 0; index < phrase.elements.size(); ++index) {
    const Element& element = phrase.elements[index];
    const bool may_jump =
        element.kind == Element::Kind::Clause || element.kind == Element::Kind::Fork;
    if (element.kind == Element::Kind::Jump || (may_jump && random() % 2 == 0))
      index = element.target - 1;
    if (element.kind == Element::Kind::Word) text += ' ' + any_of(element.spellings);
    if (element.kind != Element::Kind::Slot || element.takes == Slot::Takes::Flag) continue;
    switch (element.takes) {
      case Slot::Takes::Ordinal: text += any_of({" first", " last", " ninth"}); break;
      case Slot::Takes::Test: text += " negative"; break;
      case Slot::Takes::Comparison: text += " X > Y"; break;
      case Slot::Takes::Number:
      case Slot::Takes::Shape:
      case Slot::Takes::Axes: text += any_of({" 0", " 1", " 2", " 2", " -1", " 99"}); break;
      default: text += any_of({" X", " S", " One", " Row", " Cube", " Whole", " 2"});
    }
  }
  return text + any_of({"", "", " along axis 1", " in each column", " where X > 0"});
}

TEST_CASE("any phrase of the prelude, on any operands, gives a value or a refusal") {
  const std::string others =
      "Let One be the sum of X.\nLet Row be a 4 tensor.\nLet Cube be a 2 by 2 by 4 by 4 tensor.\n"
      "Let Whole be the tensor [[1], [2]] of Int.\n";
  std::mt19937 random(17);  // NOLINT(cert-msc32-c, cert-msc51-cpp): the test must repeat.
  for (const Phrase& phrase : Prelude::of(kStdlib).vocabulary().phrases()) {
    if (phrase.elements.empty() || phrase.is_aside()) continue;
    const std::string sentence = "Show" + sentence_from(phrase, random) + '.';
    CHECK_NOTHROW_MESSAGE(output_of(kTensors + others + sentence), sentence);
  }
}

}  // namespace
}  // namespace logos::testing
