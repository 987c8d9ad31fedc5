#include <doctest/doctest.h>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "tests/frontend/support.h"
#include "tests/golden.h"

namespace logos::testing {
namespace {

struct Case {
  std::string code;
  std::string program;
  Environment environment{};
  bool is_traced = false;
};

const std::string kX = "Let X be a 2 by 3 tensor of Real.\n";
const std::string kXW = kX + "Let Weight be a 4 by 5 tensor of Real.\n";
const std::string kSized = "Let n be a size up to 8.\nLet X be a n by 4 input tensor of Real.\n";

const MemoryCheckpoint* checkpoint() {
  static MemoryCheckpoint one;
  one.weights["layers.0.weight"] = Tensor(DType::F32, 2, 3);
  return &one;
}

const MemoryCheckpoint* settings_alone() {
  static MemoryCheckpoint one;
  for (const char* name : {"width", "window", "cap"}) one.settings[name] = {int64_t{4}};
  return &one;
}

std::vector<Case> reading_cases() {
  return {
      {"E0101", std::string("S\0h\0o\0w\0", 8)},
      {"E0101", "Let caf\xE9 be 1."},
      {"E0101", "Show \"na\xEFve\"."},
      {"E0102", "Show 2 § 3.\nLet X be a 2 by 3 tensor.\nShow np.sum(X, axis=0)."},
      {"E0102", "Show ‘hello’.\nShow 1\u200E."},
      {"E0103", "Show \"hello."},
      {"E0104", "Show (1 + 2.\nShow 3]."},
      {"E0105", "Let x be 1\nLet y be 2.\nShow y"},
      {"E0105", "## To wave (n: Int):\n    Show n.\n## Main\nLet x be 1\nwave(x)."},
      {"E0106", "If 1 < 2\n    Show 1."},
      {"E0107", "Show 1.\n    Show 2."},
      {"E0107", "If true:\n        Show 1.\n    Show 2."},
      {"E0108", "While true:\nShow 1."},
      {"E0109", "Let x = 1."},
      {"E0109", "Repeat 3 laps:\n    Show 1."},
      {"E0109", "Show 1.\nOtherwise:\n    Show 2."},
      {"E0109", "Show [1, , 2]."},
      {"E0109", "If true: note: Show 1."},
      {"E0109", "## To f (a: Int, b):\n    Return a."},
      {"E0110", "Show 9223372036854775808."},
      {"E0111", "Show \"{1:.x}\"."},
      {"E0112", "Let m be a new Map of Text to Int.\nLet p be a new Point."},
      {"E0112", kX + "Let Y be lut attention of X over X and X.\nShow X's width."},
      {"E0112", "Attempt all of the following:\n    Show 1."},
      {"E0201", kXW + "Let Y be X matmul Wieght."},
      {"E0201", "If true:\n    Let inner be 1.\nShow inner."},
      {"E0202", kX + "Let Y be sigmod of X."},
      {"E0202", kXW + "Let Y be X matmull Weight.\nShwo X."},
      {"E0203", kX + "Let Y be layernorm of X with."},
      {"E0203", kX + "Let Y be swiglu of X and."},
      {"E0203",
       kX + "Let Y be attention of X over X and X with 1 head 1 group capped at 2 capped."},
      {"E0203", "Show 1 +.\nShow."},
      {"E0204", "Show max(1, 2, 3)."},
      {"E0205", "## To f (a: Int):\n    Show a.\n## To f (b: Real):\n    Show b.\n## Main\n"},
      {"E0206", "## Mian\nShow 1."},
      {"E0206", "## A title\n### Main\nShow 1."},
      {"E0207", "## Use \"layres\"\n## Main\n"},
      {"E0208", "Break.\nShow a size up to 4."},
      {"E0209", kX + "Set row 1 of (X plus X) to row 1 of X."},
      {"E0210",
       "## To clear (T: a tensor):\n    Set item 1 of T to 0.\n## Main\n" + kX + "Clear X."},
      {"E0211", "Let x: Rael be 1."},
      {"E0212", kX + "Let Y be X scaled by 2 plus 1."},
      {"E0213", kX + "Let Y be full attention of X over X and X with 1 head capped at 2."},
      {"E0214", kX + "Let S be a 3 by 3 tensor.\nShow S times S.\nShow the row means of X ** 2.\n"
                     "Show softmax of X projected by S.\nShow the variance of X.\nShow 0 < X < 1."},
      {"E0322", kX + "Show the positive entries of X.\nShow l2norm of each column of X."},
  };
}

std::vector<Case> tracing_cases() {
  return {
      {"E0301", kX + "Let Y be X scaled by X.\nIf 1:\n    Show X."},
      {"E0301", "Let I be a 2 by 3 tensor of Int stored as f16."},
      {"E0301", kX + "Let S be a 2 by 3 state tensor stored as f16.\n"
                     "Let Y be causal conv of X with weight X state S over 2 taps."},
      {"E0302", "Show \"a\" + 1."},
      {"E0303", kXW + "Let Y be rmsnorm of X with weight Weight."},
      {"E0304", kXW + "Let Y be X plus Weight."},
      {"E0305", kXW + "Let Y be X matmul Weight."},
      {"E0305",
       "## To inner (A: a tensor):\n    Return A matmul A.\n"
       "## To outer (A: a tensor):\n    Return inner(relu of A).\n## Main\n" +
           kX + "Let Y be outer(X)."},
      {"E0306", kX + "Let Y be full attention of X over X and X with 2 heads."},
      {"E0307", kX + "Let Y be row 0 of X.\nSet rows from 2 of X to X."},
      {"E0307", kX + "Let I be a 1 by 2 tensor of Int.\nLet Y be rows (I + 3) of X."},
      {"E0308", kX + "Let Y be the first 4 of every 3 of X.\nLet Z be a 0 by 2 tensor of Real."},
      {"E0308", kX + "Let Y be the hadamard transform of X in runs of 3."},
      {"E0309",
       "## To (A: a M by K tensor) against (B: a K by N tensor):\n    Return A matmul B.\n"
       "## Main\n" +
           kXW + "Let Y be X against Weight."},
      {"E0310", kSized + "Let Y be (transpose of X) sorted.\nShow length of X.", {}, true},
      {"E0311", kSized + "Let Y be X scaled by n.", {}, true},
      {"E0312", kX + "Let best be argmax of X.\nIf best is 1:\n    Show X.", {}, true},
      {"E0313", kX + "Let Y be X rounded to fp8."},
      {"E0314", kX + "Let Y be X rounded to int8.\nLet C be a 2 by 48 tensor stored as Q8_0."},
      {"E0315", "Let X be a 2 by 32 tensor of Real.\nLet Y be X rounded to q4_0."},
      {"E0315", "Let W be the numbers from 1 to 32 rounded to q5_0.\nSet item 1 of W to 0."},
      {"E0316", kX + "Let Y be a 2 by 3 tensor whose item at i and j is X * i."},
      {"E0316",
       "## To sign (n: Int):\n    If n > 1:\n        Return 1.\n    Return 0.\n## Main\n"
       "Let Y be a 2 by 3 tensor whose item at i and j is sign(i)."},
      {"E0317", kX + "Let Y be a 2 by 3 tensor whose item at i and j is X[i + 1, j].\n"
                     "Let I be a 2 by 1 tensor of Int.\n"
                     "Let Z be a 2 by 3 tensor whose item at i and j is X[i, I[i, 1]]."},
      {"E0317", kSized + "Let Y be an 8 by 4 tensor whose item at i and j is X[i, j].", {}, true},
      {"E0401", "Show 2 ** 63."},
      {"E0402", "Show 1.5 / 0."},
      {"E0403", "Let xs be [1, 2].\nShow item 3 of xs."},
      {"E0404", "Assert that 1 is 2."},
      {"E0405", "Refuse \"{3} is too many\"."},
      {"E0406", "## To f (n: Int):\n    Return f(n + 1).\n## Main\nShow f(1)."},
      {"E0406", "Let xs be [1].\nRepeat for i from 1 to 60: Set xs to [xs, xs]."},
      {"E0407", kX + "Set X to readReals(\"absent.bin\")."},
      {"E0701", kX, {.inputs = {{"X", Tensor(DType::F32, 3, 2)}}}},
      {"E0702", kXW, {.inputs = {{"weight", Tensor(DType::F32, 4, 5)}}}},
      {"E0702", kXW, {.keep = {"Wait"}}},
      {"E0703", "Show the setting \"width\"."},
      {"E0704", "Show the setting \"width\" or 24.", {.settings = {{"width", "wide"}}}},
      {"E0704", kSized, {.settings = {{"n", "9"}}}},
      {"E0705", "Show the weight \"layer.0.weight\".", {.checkpoint = checkpoint()}},
      {"E0706", "Show the 3 by 2 weight \"layers.0.weight\".", {.checkpoint = checkpoint()}},
      {"E0707", kX, {.checkpoint = checkpoint()}},
      {"E0708", "Show the weight \"w\"."},
      {"E0710", "Show the setting \"width\" or 1.", {.settings = {{"widht", "2"}}}},
      {"E0711", "Let w be the setting \"width\".", {.checkpoint = settings_alone()}},
      {"E0709", "Let X be a 1 by 2 input tensor.\nLet p be an input from 1 to 4."},
      {"E0318", kX + "Let Y be l2norm of X across 3 heads."},
      {"E0319", kX + "Let Y be the mean of X over tokens.\nLet Z be the sum of X over axis 3."},
      {"E0319", "Let n be 3.\nLet X be a n by n tensor.\nLet Y be the sum of X over n."},
      {"E0320", kX + "Let Y at i, j be X[i, 1] + j."},
      {"E0320", kSized + "Let Y at i, j be X[i + 1, j].", {}, true},
      {"E0321", kXW + "Let Y at i, j be the sum over k of X[i, k] * Weight[k, j]."},
      {"E0323", kX + "Let Y be X summed across the ranks.\n"
                     "Show the gradient of the sum of Y with respect to X."},
  };
}

std::string message_of(const Case& one) {
  if (!one.is_traced) return output_of(one.program, one.environment);
  try {
    trace(one.program, one.environment);
  } catch (const Error& error) {
    return std::string(error.what()) + '\n';
  }
  return "";
}

TEST_CASE("each code has a golden file and a line in the manual") {
  std::map<std::string, std::string> messages;
  for (const auto& cases : {reading_cases(), tracing_cases()}) {
    for (const Case& one : cases) {
      const std::string message = message_of(one);
      CHECK_MESSAGE(message.find('[' + one.code + ']') != std::string::npos, one.code, ": ",
                    message);
      messages[one.code] += (messages[one.code].empty() ? "" : "\n") + message;
    }
  }
  const std::string manual = read_text(kRoot / "docs/errors.md");
  for (const std::string_view view : frontend::fault_codes()) {
    const std::string code(view);
    CHECK_MESSAGE(messages.contains(code), code);
    CHECK_MESSAGE(manual.find("| " + code + " |") != std::string::npos, code);
    check_golden("tests/frontend/golden/" + code + ".txt", messages[code]);
  }
}

TEST_CASE("independent faults are all reported, in order, and their consequences are not") {
  CHECK(codes_of(kXW + R"(Let A be X matmul Weight.
Let B be relu of A.
Let C be sigmod of X.
Let D be C plus Weight.
Let i be 0.
While i < 3:
    Increase i by step.
Let E be row i of X.
Let F be row 9 of X.)") == Names{"E0305", "E0202", "E0201", "E0307"});
  CHECK(codes_of(repeated("Show nothing.\n", 100)).size() == frontend::limit::kErrors);
}

TEST_CASE("a wrong shape stops a program before it shows anything, and a wrong value does not") {
  CHECK(output_of("Show 1.\n" + kXW + "Show X matmul Weight.").starts_with("test.lg:5:"));
  CHECK(output_of("Show 1.\nShow 1 / 0.\nShow 2.").starts_with("1\ntest.lg:3:"));
}

TEST_CASE("carets stand under what they mark, however wide the characters before it") {
  const auto marks = [](const std::string& program) {
    const std::string message = output_of(program);
    const size_t start = message.find("      | ") + 8;
    return message.substr(start, message.find('\n', start) - start);
  };
  CHECK(marks("Show \"ee\" + zz.") == repeated(" ", 12) + "^^");
  CHECK(marks("Show “ée\u0301”\u00A0– zz.") == repeated(" ", 12) + "^^");
  CHECK(marks("Show \"名\" + 名前.") == repeated(" ", 12) + "^^^^");
  CHECK(marks("\uFEFF## Main\r\n\tShow\t\"😀{zz}\".\r\n") == repeated(" ", 16) + "^^");

  const std::string message =
      output_of("Show [" + repeated("1, ", 500) + "zz, " + repeated("2, ", 500) + "3].");
  CHECK(message.size() < 600);
  CHECK(message.find("| ..." + repeated("1, ", 20) + "zz, 2") != std::string::npos);
  CHECK(message.find("| " + repeated(" ", 63) + "^^\n") != std::string::npos);
}

TEST_CASE("a message holds only UTF-8, and nothing that a terminal would obey") {
  const std::string message = output_of("Show \x1B 1.  # caf\xE9 \x1B[2J");
  CHECK(message.find_first_of("\x1B\xE9") == std::string::npos);
  CHECK(message.find("U+001B") != std::string::npos);
}

}  // namespace
}  // namespace logos::testing
