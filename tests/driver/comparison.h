// Running many programs on one target, and comparing their results with the reference's.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "driver/compiler.h"

namespace logos {

/// The shipped classes, loaded once.
const std::shared_ptr<const Registry>& shipped_registry();

/// Simulated unless it is the CPU, which has two threads on any machine.
CompilerOptions options_for(std::string_view target);

/// Every target, or the one that `--target` names.
std::vector<std::string> targets_under_test();

using Results = std::vector<Tensor>;

/// A graph, and seeded inputs for runs that follow each other. Its state is among its results.
struct Example {
  Graph graph;
  std::vector<Bindings> runs;
};

Example example_of(const std::string& text, const std::string& entry = "Main");

/// The results of each run, starting from state that is all zeros.
std::vector<Results> run_all(Engine& engine, const Example& example);
std::vector<Results> reference_results(const Example& example);

struct Finding {
  enum class Kind : uint8_t { Agrees, LacksFormat, Refused, IllConditioned, Fault };
  Kind kind = Kind::Agrees;
  std::string description{};  ///< Empty for the first two kinds.
};

/// The tolerance is `logosc verify`'s. An item beyond it is a fault, unless the reference moves
/// that item about as far when every op's operands are shaken a little, as at a near tie.
Finding judge(const Example& example, std::vector<Results> found,
              const std::vector<Results>& expected);

/// One engine for all its examples, so that a simulator starts once and equal kernels compile once.
class Comparison {
 public:
  explicit Comparison(const CompilerOptions& options,
                      const std::shared_ptr<const Registry>& registry = shipped_registry());
  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;

  Finding compare(const Example& example, const std::vector<Results>& expected);
  Finding compare(const Example& example) { return compare(example, reference_results(example)); }

 private:
  Compiler compiler_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace logos
