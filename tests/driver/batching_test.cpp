// Each row of a batched step has the logits that its sequence has alone.
#include "driver/transforms/batching.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "driver/compiler.h"
#include "driver/models/model.h"
#include "driver/models/step.h"
#include "ir/reference.h"
#include "runtime/formats/tensor_file.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

constexpr int64_t kSequences = 3;
constexpr int64_t kLength = 19;

constexpr const char* kProgram = R"(## Use "layers"
## Main
Let count be a size up to the setting "block".
Let position be an input from 1 to the setting "context".
Let Tokens be a count by 1 input tensor of Int.
Let X be rows Tokens of a random 53 by 32 tensor.
Let Keys be the cache "keys" with X at position for a window of 5.
Let ring be the row count of Keys.
Let Pages be the turns of a ring of ring rows.
Let Table be a random 40 by 32 tensor with seed 2.
Let Heads be a random 1 by 2 tensor with seed 3.
{}
Let Logits be (X plus Y) matmul (a random 32 by 53 tensor with seed 1).
Output Logits.
)";

std::string attention(std::string_view clauses) {
  return fmt::format(
      "Let Y be causal attention of X over Keys and Keys with 2 heads 2 groups from position "
      "through the pages Pages of ring rows {}.",
      clauses);
}

int64_t token_of(int64_t sequence, int64_t index) { return (sequence * 17 + index * index) % 53; }

/// The largest error, as a share of the largest logit. The sequences start at different steps, and
/// take their rows in reverse order.
double batching_error(Model& model, Engine& engine) {
  std::vector<std::vector<Tensor>> alone(kSequences);
  for (int64_t sequence = 0; sequence < kSequences; ++sequence) {
    const std::unique_ptr<Engine> reference = make_reference_engine();
    Sequence text(model, *reference);
    for (int64_t index = 0; index < kLength; ++index)
      alone[sequence].push_back(text.step(std::array{token_of(sequence, index)}));
  }

  CompiledStep step(model.trace(ModelStep::Batch), engine);
  double error = 0;
  double largest = 0;
  for (int64_t turn = 0; turn < kLength + 3 * (kSequences - 1); ++turn) {
    std::vector<int64_t> tokens;
    std::vector<int64_t> positions;
    std::vector<int64_t> sequences;
    for (int64_t sequence = kSequences - 1; sequence >= 0; --sequence) {
      const int64_t index = turn - 3 * sequence;
      if (index < 0 || index >= kLength) continue;
      tokens.push_back(token_of(sequence, index) + 1);
      positions.push_back(index + 1);
      sequences.push_back(sequence + 1);
    }
    step.set_column("Tokens", tokens);
    step.set_column(kBatchPositions, positions);
    step.set_column(kBatchSequences, sequences);
    const Tensor found = step.run();
    for (int64_t item = 0; item < found.size(); ++item) {
      const int64_t row = item / found.cols();
      const double expected =
          alone[sequences[row] - 1][positions[row] - 1].real_at(item % found.cols());
      if (std::isnan(found.real_at(item))) return HUGE_VAL;
      error = std::max(error, std::abs(found.real_at(item) - expected));
      largest = std::max(largest, std::abs(expected));
    }
  }
  return error / largest;
}

TEST_CASE_FIXTURE(ScratchFolder, "a batched step gives each sequence its own logits") {
  const std::vector<std::string> layers{
      attention("within a window of 5 with sinks Heads"),
      attention("within chunks of 5"),
      attention("within a window of 5 with linear biases Heads"),
      attention("within a window of 5 for head h query q key k scoring s as "
                "s * ln(position + 1) + Table[k, h]"),
      "Let Y be a count by 32 tensor whose item at r and c is X[r, c] * ln(position + r).",
      "Let Y be a count by 32 tensor whose item at r and c is Table[(position + r) / 2, c].",
      R"(Let Y be a count by 32 tensor whose item at r and c is
    the sum over j from 1 to position + r - 1 of Table[j, c].)",
      R"(Let Total be a 32 by 1 state tensor.
Let Y be the loop over count rows t in which Total at c and n becomes
    Total[c, n] + X[t, c] / (position + t) giving Total[c, 1].)",
      R"(Let Recent be a 3 by 32 state tensor.
Let Y be causal conv of X with weight (a random 3 by 32 tensor) state Recent over 3 taps.)",
  };
  write("config.json", "{}");
  write_safetensors(path() / "model.safetensors", {});
  const Compiler compiler{{.target_options = {.threads = 1}}};
  for (const std::string& layer : layers) {
    CAPTURE(layer);
    Model model(path(), {.program = write("model.lg", fmt::format(kProgram, layer)),
                         .context = 30,
                         .block = 2,
                         .sequences = kSequences});
    CHECK(batching_error(model, *compiler.make_engine()) < 1e-5);
  }
}

}  // namespace
}  // namespace logos
