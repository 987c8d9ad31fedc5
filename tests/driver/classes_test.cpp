// What every class must do, from its own file alone. docs/classes.md describes these tests.
#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <list>

#include "driver/reports/class_survey.h"
#include "driver/reports/explanation.h"
#include "driver/transforms/plan_schedules.h"
#include "tests/driver/comparison.h"
#include "tests/flags.h"
#include "tests/golden.h"

namespace logos {
namespace {

/// A size as exemplars write it, and what it becomes.
struct Size {
  std::string_view written;
  int awkward;
  int real;
};

constexpr auto kSizes = std::to_array<Size>({
    {"3", 11, 64},        // rows
    {"24", 83, 576},      // width
    {"28", 51, 1536},     // inner width
    {"6", 15, 9},         // heads
    {"2", 3, 3},          // groups
    {"10", 14, 64},       // head width
    {"5", 7, 32},         // half a head
    {"60", 210, 576},     // heads by head width
    {"20", 42, 192},      // groups by head width
    {"9", 79, 1024},      // cache rows
    {"7", 67, 900},       // position
    {"50", 783, 8192},    // vocabulary
    {"64", 32, 64},       // a head of whole blocks
    {"96", 160, 576},     // a width of whole blocks
    {"128", 96, 192},     // groups by such a head
    {"384", 480, 576},    // heads by such a head
    {"4096", 2503, 4096}  // a long cache
});

std::string text_of(const FusionClass& fusion_class) {
  return fmt::format("{}\n", fmt::join(source_of(*fusion_class.program)->lines, "\n"));
}

std::string resized(const std::string& text, int Size::* size) {
  const auto is_in_word = [&](size_t at) {
    const auto is_digit = [&](size_t place) { return std::isdigit(text[place] & 0xFF) != 0; };
    return std::isalnum(text[at] & 0xFF) != 0 || text[at] == '_' ||
           (text[at] == '.' && is_digit(at + 1));
  };
  std::string result;
  for (size_t start = 0; start < text.size();) {
    size_t end = start + 1;
    while (is_in_word(start) && is_in_word(end)) ++end;
    const std::string word = text.substr(start, end - start);
    const auto* known = std::ranges::find(kSizes, word, &Size::written);
    result += known == kSizes.end() ? word : std::to_string(known->*size);
    start = end;
  }
  return result;
}

Graph graph_of(const FusionClass& fusion_class, const std::string& entry) {
  return trace_program(*fusion_class.program, {.entry = entry}).graph;
}

/// Its plans are the same on every machine.
Compiler fixed_compiler() {
  return Compiler({.target_options = {.threads = 2, .arch = "x86-64-v3"}}, shipped_registry());
}

/// The same, or else a card's that is asked for what the class grants.
Compiler compiler_for(const FusionClass& fusion_class) {
  if (!fusion_class.concerns_whole_plan()) return fixed_compiler();
  CompilerOptions options{.target = "ptx"};
  ask_for(fusion_class.grant, options.target_options);
  return Compiler(options, shipped_registry());
}

void for_each_exemplar(const std::function<void(const FusionClass&, const std::string&)>& check) {
  for (const FusionClass& fusion_class : *shipped_registry()) {
    if (test_flag("class").value_or(fusion_class.id) != fusion_class.id) continue;
    for (const std::string& entry : fusion_class.exemplars) {
      INFO("--class=", fusion_class.id, ", exemplar ", entry);
      check(fusion_class, entry);
    }
  }
}

constexpr int kNever = 0;

/// `./dev test` takes a new one for each commit.
int64_t chosen_turn() {
  const char* of_commit = std::getenv("LOGOS_TURN");
  return std::stoll(test_flag("turn").value_or(of_commit != nullptr ? of_commit : "0"));
}

/// Compares examples on each target. Of every `period` in a row a target takes one, and the turn
/// says which; with `--all` it takes them all.
class Targets {
 public:
  Targets(int cpu_period, int simulated_period) {
    for (const std::string& name : targets_under_test()) {
      const int period = name == "cpu" ? cpu_period : simulated_period;
      targets_.emplace_back(name, test_flag("all") ? 1 : period);
    }
  }

  void check(const std::function<Example()>& make_example) {
    std::optional<Example> example;
    std::vector<Results> expected;
    ++turn_;
    for (Entry& target : targets_) {
      if (target.period == kNever || turn_ % target.period != 0) continue;
      if (!example) expected = reference_results(example.emplace(make_example()));
      INFO("--target=", target.name, " --turn=", chosen_turn());
      CHECK(target.comparison.compare(*example, expected).description == "");
    }
  }

 private:
  struct Entry {
    Entry(const std::string& target, int one_in)
        : name(target), period(one_in), comparison(options_for(target)) {}

    std::string name;
    int period;
    Comparison comparison;
  };

  std::list<Entry> targets_;
  int64_t turn_ = chosen_turn();
};

/// The computed values that another of the graph's ops reads.
std::vector<NodeId> inner_values(const Graph& graph) {
  const Subject subject = make_subject(graph);
  std::vector<NodeId> inner = subject.ops;
  std::erase_if(inner, [&](NodeId id) {
    return std::ranges::none_of(subject.readers[id], [&](NodeId by) { return subject.is_op[by]; });
  });
  return inner;
}

Example with_kept_result(Example example, NodeId id) {
  example.graph.results.push_back({"Kept", id});
  return example;
}

/// A Copy reads its operand from memory, so no class can take it in.
Example with_later_reader(Example example, NodeId id) {
  const Node reader{op::Copy{}, {id}, example.graph[id].type, example.graph[id].span};
  example.graph.results.push_back({"Later", example.graph.add(reader)});
  return example;
}

TEST_SUITE_BEGIN("classes");

TEST_CASE("resizing changes whole numbers, and nothing else") {
  CHECK(resized("l2norm of X2 by 2, 24 or 4 at 2.5 and 0.3 to 7.", &Size::awkward) ==
        "l2norm of X2 by 3, 83 or 4 at 2.5 and 0.3 to 67.");
}

TEST_CASE("a class fires on each exemplar, at its own size and at an awkward one") {
  for_each_exemplar([&](const FusionClass& fusion_class, const std::string& entry) {
    const Compiler compiler = compiler_for(fusion_class);
    const Graph awkward = example_of(resized(text_of(fusion_class), &Size::awkward), entry).graph;
    CHECK(to_string(awkward) != to_string(graph_of(fusion_class, entry)));
    for (const Graph& graph : {graph_of(fusion_class, entry), awkward}) {
      CHECK(class_fires(plan_with(compiler, graph, {}), fusion_class.id));
    }
  });
}

TEST_CASE("a class has near misses, and fires on none of them") {
  for (const FusionClass& fusion_class : *shipped_registry()) {
    const Compiler compiler = compiler_for(fusion_class);
    INFO(fusion_class.id);
    CHECK(fusion_class.near_misses.empty() == fusion_class.exemplars.empty());
    for (const std::string& entry : fusion_class.near_misses) {
      INFO(entry);
      CHECK(!class_fires(plan_with(compiler, graph_of(fusion_class, entry), {}), fusion_class.id));
    }
  }
}

TEST_CASE(
    "a class of several ops saves launches or bytes, once the classes that cover it are off") {
  for_each_exemplar([&](const FusionClass& fusion_class, const std::string& entry) {
    const Compiler compiler = compiler_for(fusion_class);
    const Graph graph = graph_of(fusion_class, entry);
    const Traffic with = traffic_of(plan_with(compiler, graph, {}));
    FusionOptions off{.disabled = {fusion_class.id}};
    CHECK(!class_fires(plan_with(compiler, graph, off), fusion_class.id));
    if (make_subject(graph).ops.size() == 1 || fusion_class.kind == "schedule") return;

    for (const FusionClass& other : *shipped_registry()) off.disabled.insert(other.id);
    const Traffic without = traffic_of(plan_with(compiler, graph, off));
    off.disabled.erase(fusion_class.id);
    const Traffic alone = traffic_of(plan_with(compiler, graph, off));
    for (const Traffic& fused : {with, alone}) {
      CHECK((fused.launches < without.launches || fused.bytes < without.bytes));
    }
  });
}

TEST_CASE("the exemplars' plans are as recorded") {
  for (const FusionClass& fusion_class : *shipped_registry()) {
    const Compiler compiler = compiler_for(fusion_class);
    std::vector<std::string> plans;
    for (const std::string& entry : fusion_class.exemplars) {
      const Plan plan = plan_with(compiler, graph_of(fusion_class, entry), {});
      plans.push_back(fmt::format("# {}\n{}", entry, to_string(plan)));
    }
    if (plans.empty()) continue;
    check_golden("tests/driver/golden/plans/" + fusion_class.id + ".txt",
                 fmt::format("{}", fmt::join(plans, "\n")));
  }
}

TEST_CASE("a kernel of each skeleton is as recorded") {
  const Compiler compiler = fixed_compiler();
  for (const std::string id :
       {"add_norm", "gemv_gate_up_glu", "flash_prefill", "gdn_step", "fused_sampling"}) {
    std::string text;
    const Graph graph = graph_of(find_class(*shipped_registry(), id), "Main");
    for (const tile::Kernel& kernel : compiler.compile(graph).module.kernels) {
      text += to_string(kernel);
    }
    check_golden("tests/driver/golden/tiles/" + id + ".txt", text);
  }
}

TEST_CASE("exemplars equal the reference") {
  Targets targets(1, 1);
  for_each_exemplar([&](const FusionClass& fusion_class, const std::string& entry) {
    targets.check([&] { return example_of(text_of(fusion_class), entry); });
  });
}

TEST_CASE("exemplars equal the reference at an awkward size") {
  Targets targets(1, 12);
  for_each_exemplar([&](const FusionClass& fusion_class, const std::string& entry) {
    targets.check(
        [&] { return example_of(resized(text_of(fusion_class), &Size::awkward), entry); });
  });
}

TEST_CASE("exemplars equal the reference at a real size") {
  Targets targets(8, kNever);
  for_each_exemplar([&](const FusionClass& fusion_class, const std::string& entry) {
    targets.check([&] { return example_of(resized(text_of(fusion_class), &Size::real), entry); });
  });
}

TEST_CASE("a second reader of an exemplar's inner value is served") {
  Targets targets(1, 30);
  for_each_exemplar([&](const FusionClass& fusion_class, const std::string& entry) {
    const Example example = example_of(text_of(fusion_class), entry);
    for (const NodeId id : inner_values(example.graph)) {
      INFO("node ", id, ", ", op_name(example.graph[id]));
      targets.check([&] { return with_kept_result(example, id); });
      targets.check([&] { return with_later_reader(example, id); });
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace logos
