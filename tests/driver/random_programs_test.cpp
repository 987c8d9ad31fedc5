// driver_tests -tc='random programs*' [--programs=N] [--seed=FIRST] [--target=T] [--arch=A]
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <map>

#include "runtime/system/files.h"
#include "tests/driver/comparison.h"
#include "tests/driver/program_generator.h"
#include "tests/flags.h"

namespace logos {
namespace {

using enum Finding::Kind;

int number_flag(const std::string& name, int otherwise) {
  return std::stoi(test_flag(name).value_or(std::to_string(otherwise)));
}

struct BothWays {
  explicit BothWays(CompilerOptions options) : fused(options), unfused(without_fusion(options)) {}

  static CompilerOptions without_fusion(CompilerOptions options) {
    options.fusion.fuse = false;
    return options;
  }

  /// The worse of the two findings.
  Finding compare(const Example& example) {
    const std::vector<Results> expected = reference_results(example);
    const Finding first = fused.compare(example, expected);
    if (first.kind == Fault) return {Fault, "fused: " + first.description};
    const Finding second = unfused.compare(example, expected);
    return second.kind > first.kind ? Finding{second.kind, "unfused: " + second.description}
                                    : first;
  }

  Comparison fused;
  Comparison unfused;
};

std::string small_failure(BothWays& target, const RandomProgram& program) {
  const std::string text = text_of(shrunk(program, [&](const std::string& smaller) {
    try {
      return target.compare(example_of(smaller)).kind == Fault;
    } catch (const Error&) {
      return false;
    }
  }));
  return text + target.compare(example_of(text)).description;
}

void try_programs(const std::string& name) {
  CompilerOptions options = options_for(name);
  options.target_options.arch = test_flag("arch").value_or("");
  BothWays target(options);
  const int first = number_flag("seed", 0);
  const int count = number_flag("programs", name == "cpu" ? 40 : name == "spyre" ? 2 : 8);
  std::map<Finding::Kind, int> tally;
  for (int seed = first; seed < first + count; ++seed) {
    const RandomProgram program = random_program(seed);
    Finding finding;
    {
      INFO("--target=", name, " --seed=", seed, "\n", text_of(program));
      CHECK_NOTHROW(finding = target.compare(example_of(text_of(program))));
    }
    ++tally[finding.kind];
    if (finding.kind == Refused) MESSAGE("--seed=", seed, " is refused: ", finding.description);
    if (finding.kind != Fault) continue;
    FAIL_CHECK("--target=", name, " --seed=", seed, " shrinks to\n",
               small_failure(target, program));
  }
  MESSAGE(
      fmt::format("{}: {} agree, {} need a format that it lacks, {} are refused otherwise, "
                  "{} are ill-conditioned and {} fail",
                  name, tally[Agrees], tally[LacksFormat], tally[Refused], tally[IllConditioned],
                  tally[Fault]));
  CHECK(tally[IllConditioned] + tally[Refused] <= ceil_div(count, 50));
}

TEST_CASE("random programs agree with the reference, fused and unfused") {
  for (const std::string& name : targets_under_test()) try_programs(name);
}

TEST_CASE("programs that once failed agree with the reference, fused and unfused") {
  const std::string text = read_file(LOGOS_SOURCE_DIR "/tests/driver/regressions.lg");
  const std::vector<std::string> entries =
      entries_of(*parse_text(text, "regressions.lg", stdlib_folder()));
  REQUIRE(!entries.empty());
  for (const std::string& name : targets_under_test()) {
    BothWays target(options_for(name));
    for (const std::string& entry : entries) {
      INFO(entry, " on ", name);
      CHECK(target.compare(example_of(text, entry)).description == "");
    }
  }
}

TEST_CASE("a failing program shrinks to the sentence at fault and its operands") {
  const auto has_attention = [](const std::string& text) {
    try {
      return to_string(example_of(text).graph).find("attention") != std::string::npos;
    } catch (const Error&) {
      return false;
    }
  };
  uint64_t seed = 0;
  while (random_program(seed).size() < 25 || !has_attention(text_of(random_program(seed)))) ++seed;
  const std::string small = text_of(shrunk(random_program(seed), has_attention));
  INFO(small);
  CHECK(has_attention(small));
  CHECK(make_subject(example_of(small).graph).ops.size() <= 2);
}

TEST_CASE("a wrong value is a fault, unless the program is ill-conditioned") {
  const auto program = [](const std::string& phrase) {
    return example_of("## Main\nLet X be a 1 by 8 tensor.\nShow " + phrase + ".");
  };
  const Example plain = program("tanh of X");
  const std::vector<Results> wrong = reference_results(program("tanh of (X * 1.002)"));
  CHECK(judge(plain, wrong, reference_results(plain)).kind == Fault);
  CHECK(Comparison(options_for("cpu")).compare(program("(X + 100000) - 100000")).kind ==
        IllConditioned);
}

}  // namespace
}  // namespace logos
