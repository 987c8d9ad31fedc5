// Reading class files, and what their fields do.
#include <doctest/doctest.h>

#include "tests/fusion/planning.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

const std::string kExemplar = R"(
## Main
Let X be a 3 by 24 tensor.
Let Y be silu of (softmax of X).
)";

Registry registry_with(const std::string& text) {
  const ScratchFolder folder;
  folder.write("mine.lg", text);
  return registry_of({folder.path()});
}

std::string fault_in(const std::string& text) {
  try {
    registry_with(text);
  } catch (const Error& error) {
    const Diagnostic& fault = error.diagnostics().at(0);
    CHECK(fault.span.source->path.ends_with("mine.lg"));
    return std::to_string(fault.span.line) + ": " + fault.headline;
  }
  return "";
}

size_t stages_for(const std::string& phrase, const Registry& registry) {
  const std::string tensors = "## Main\nLet A be a 5 by 8 tensor.\nLet B be a 1 by 8 tensor.\n";
  return plan_of(tensors + "Let Y be " + phrase + ".", registry).stages.size();
}

TEST_CASE("a class file needs only an exemplar") {
  const Registry registry = registry_with(kExemplar);
  const FusionClass& mine = registry.at(0);
  CHECK(mine.id == "mine");
  CHECK(mine.kind == "fused");
  CHECK(mine.origin == "user");
  CHECK(mine.priority == 50);
  CHECK(stages_for("silu of (softmax of A)", registry) == 1);
  CHECK(stages_for("gelu of (softmax of A)", registry) == 2);
  CHECK(stages_for("softmax of (silu of A)", registry) == 2);
}

TEST_CASE("a class file may be saved and typed in any usual way") {
  const Registry registry = registry_with(
      "\xEF\xBB\xBF# Mine\r\n\r\n* Kind: Placement\r\n-\tPRIORITY:\t7\r\n"
      "- Vary: `silu` as Activation\r\n\r\nWhat it\r\nmeans.\r\n\r\nMore.\r\n" +
      kExemplar);
  CHECK(registry[0].kind == "placement");
  CHECK(registry[0].priority == 7);
  CHECK(registry[0].meaning == "What it means.");
  CHECK(stages_for("gelu of (softmax of A)", registry) == 1);
}

TEST_CASE("a class file may come from a word processor") {
  const ScratchFolder folder;
  folder.write("é.LG",
               "•\tKind:\u00A0placement\n\u00A0– priority: −7\nIt’s caf\xE9.\n" + kExemplar);
  const Registry registry = registry_of({folder.path()});
  CHECK(registry.at(0).kind == "placement");
  CHECK(registry[0].priority == -7);
  CHECK(registry[0].meaning == "It’s caf\uFFFD.");
}

TEST_CASE("guards widen and narrow a pattern") {
  const Registry activations = registry_with("- vary: silu as activation" + kExemplar);
  CHECK(stages_for("relu of (softmax of A)", activations) == 1);
  CHECK(stages_for("(softmax of A) plus B", activations) == 2);
  CHECK(stages_for("(softmax of A) plus B",
                   registry_with("- vary: silu as pointwise" + kExemplar)) == 1);

  const Registry one_row = registry_with("- rows: one" + kExemplar);
  CHECK(stages_for("silu of (softmax of A)", one_row) == 2);
  CHECK(stages_for("silu of (softmax of B)", one_row) == 1);
}

TEST_CASE("where two classes want one op, the higher priority takes it") {
  const auto winner = [](const std::string& priority) {
    const ScratchFolder folder;
    const std::string start =
        "\n## Main\nLet X be a 3 by 24 tensor.\nLet W be a 24 by 28 tensor.\n";
    folder.write("before.lg", "- priority: " + priority + start + "Let Y be (relu of X) matmul W.");
    folder.write("after.lg", start + "Let Y be relu of (X matmul W).");
    const Plan plan =
        plan_of(start + "Let V be a 28 by 24 tensor.\nLet Y be (relu of (X matmul W)) matmul V.",
                registry_of({folder.path()}));
    REQUIRE(plan.declined.size() == 1);
    return stages_with(plan, "before") == 1 ? "before" : "after";
  };
  CHECK(std::string(winner("51")) == "before");
  CHECK(std::string(winner("49")) == "after");
}

TEST_CASE("a later folder's class replaces one of the same id") {
  const ScratchFolder folder;
  folder.write("add_norm.lg", kExemplar);
  folder.write("notes.txt", "This is no class.");
  const Registry registry = registry_of({kShippedClasses, folder.path()});
  CHECK(find_class(registry, "add_norm").origin == "user");
  CHECK(find_class(registry, "add_norm").patterns.size() == 1);
  CHECK(std::ranges::count(registry, "add_norm", &FusionClass::id) == 1);
}

TEST_CASE("a fault in a class file names its line and its cause") {
  const auto fault_in_field = [](const std::string& field) {
    return fault_in("# mine\n" + field + kExemplar);
  };
  CHECK(fault_in_field("- colour: red") ==
        "2: expected one of bias, kind, origin, priority, single_row, constant, rows, vary, "
        "grants, format, found 'colour'");
  CHECK(fault_in_field("- format: 2") == "2: expected one of 1, found '2'");
  CHECK(fault_in_field("- kind: quick") ==
        "2: expected one of primitive, fused, placement, numerics, schedule, general, rewrite, "
        "found 'quick'");
  CHECK(fault_in_field("- rows:") == "2: 'rows' is incomplete");
  CHECK(fault_in_field("- rows: one or many") == "2: 'rows' takes one word, but 'or' follows");
  CHECK(fault_in_field("- priority: high") == "2: expected a whole number, found 'high'");
  CHECK(fault_in_field("- priority: 99999999999") ==
        "2: expected a whole number, found '99999999999'");
  CHECK(fault_in_field("- vary:") == "2: 'vary' is incomplete");
  CHECK(fault_in_field("- vary: gelu as activation") == "2: no exemplar has an op called 'gelu'");
  CHECK(fault_in_field("- vary: silu into norm") == "2: expected one of as, found 'into'");
  CHECK(fault_in_field("- vary: silu as") == "2: 'vary' is incomplete");

  CHECK(fault_in("## Main\nLet Y be silu of X.").starts_with("2: "));
  CHECK(fault_in(kExemplar + "## To miss_it:\nLet Y be silu off X.").starts_with("6: "));
  CHECK(fault_in("# mine\n## Main\nLet X be a 3 by 24 tensor.") ==
        "1: the exemplar 'Main' computes nothing, so it could never match");
}

TEST_CASE("a folder or a class that does not exist is named") {
  CHECK_THROWS_WITH(registry_of({"no/such/folder"}),
                    doctest::Contains("no/such/folder is not a folder of classes"));
  CHECK_THROWS_WITH(find_class(registry_with(kExemplar), "mane"),
                    doctest::Contains("did you mean 'mine'?"));
}

}  // namespace
}  // namespace logos
