// A language model: a checkpoint, and the LOGOS program of its family.
//
// The program takes the scalar `position` (the first token's, from 1) and the Int tensor `Tokens`
// (`count` by 1, each an id plus 1), and gives `Logits` (`count` by the vocabulary).
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "driver/transforms/sampling.h"
#include "runtime/system/progress.h"

namespace logos {

/// The settings that a Model gives its program, so a user cannot. docs/models.md explains them.
inline constexpr std::array kModelSettings{"context", "block",    "longest_block",
                                           "count",   "position", "prompt_length"};

struct ModelOptions {
  std::filesystem::path program{};  ///< Empty means the standard library's for its `model_type`.
  Environment environment{};

  /// 0 means the model's own length, at most 4,096. That grows to hold `tokens_needed`, and as many
  /// of `tokens_wanted` as the model was made for.
  int64_t context = 0;
  int64_t tokens_needed = 0;
  int64_t tokens_wanted = 0;

  int64_t block = 512;

  /// How many tokens are read before the first is generated, or 0 if that is not known. RoPE of
  /// the type longrope depends on it.
  int64_t prompt_length = 0;

  /// If set, every step but AllRows and Batch gives the next token in place of logits.
  std::optional<op::Sample> sampling{};

  int64_t sequences = 1;  ///< How many requests a Batch runs at once.
};

/// The graphs of a model.
enum class ModelStep : uint8_t {
  OneRow,
  Chained,  ///< One token, and what is chosen after it feeds the next step on the device.
  AllRows,
  LastRow,  ///< Many tokens, with logits for the last.
  FewRows,  ///< The same for up to `kFewTokens`, in tiles that suit so few.
  Batch,    ///< One token of each of several sequences, whose state is apart from the other steps'.
};

inline constexpr int64_t kFewTokens = 64;

/// Throws an Error unless `token` is an id of a vocabulary of this size.
void check_token(int64_t token, int64_t vocabulary);

/// Throws an Error if it is empty.
void check_prompt(std::span<const int64_t> prompt);

/// Gives a model's step the tokens to read.
void bind_tokens(CompiledStep& step, std::span<const int64_t> tokens);

class Model {
 public:
  Model(const std::filesystem::path& folder, const ModelOptions& options);

  int64_t context() const { return context_; }
  int64_t block() const { return block_; }
  int64_t sequences() const { return sequences_; }
  const std::optional<op::Sample>& sampling() const { return sampling_; }
  const Checkpoint& checkpoint() const { return *checkpoint_; }
  int64_t vocabulary();

  /// Whether a step that has been traced depends on the options' `prompt_length`.
  bool reads_prompt_length() const { return reads_prompt_length_; }

  /// Sorts prompts of these lengths into groups that can share a batch, because the program gives
  /// the same graph for each of a group's lengths. A group lists indices into `lengths`.
  std::vector<std::vector<size_t>> group_prompts(const std::vector<int64_t>& lengths);

  /// Throws an Error unless this many tokens fit the context.
  void check_room(int64_t length) const;

  /// Whether FewRows differs from LastRow, and yet has the same state.
  bool has_short_step();

  /// Traced when it is first asked for. Its first result is the logits, or the token.
  const Trace& trace(ModelStep step);

 private:
  /// For at most `block` tokens, or for exactly one if that is 0.
  const Trace& program_trace(int64_t block);
  Environment environment_for(int64_t block) const;
  Trace batch_trace();

  std::unique_ptr<Checkpoint> checkpoint_;
  std::shared_ptr<const Program> program_;
  Environment environment_;
  int64_t context_ = 0;
  int64_t block_ = 0;
  int64_t sequences_;
  std::optional<op::Sample> sampling_;
  bool reads_prompt_length_ = false;
  std::map<int64_t, Trace> program_traces_;
  std::map<ModelStep, Trace> traces_;
};

/// The tokens that a model has read so far, as state on an engine. Both must outlive it.
class Sequence {
 public:
  Sequence(Model& model, Engine& engine, uint64_t seed = 0)
      : model_(model), engine_(engine), draws_(seed) {}

  Model& model() const { return model_; }
  int64_t length() const { return length_; }
  bool is_full() const { return length_ == model_.context(); }

  /// Those of the latest step's graph.
  const std::span<const int64_t>& scalars() const { return scalars_; }

  /// One step of at most a block of tokens. Gives a row of logits for each.
  Tensor step(std::span<const int64_t> tokens);

  /// Any number of tokens but none, a block at a time. Gives the logits of the last or, if the
  /// model samples, what `chosen_token` reads.
  Tensor read(std::span<const int64_t> tokens);

  /// Reads one token, and gives the next. The model must sample.
  ///
  /// If that one `may_follow`, a GPU starts to read it before the host has seen it, so the GPU does
  /// not idle between steps. Nothing comes of that step unless the next call asks for it.
  int64_t next_after(int64_t token, bool may_follow);

  /// Compiles now what `next_after` would compile.
  void prepare_to_continue();

  /// Throws an Error unless this many more tokens fit the context.
  void check_room(int64_t count) const;

  /// Compiles now what reading this many tokens at once would compile.
  void prepare_to_read(int64_t count);

  void clear();
  void reseed(uint64_t seed) { draws_.reseed(seed); }

  /// Goes back to an earlier length, for timing. A cache's later rows will be written again, but a
  /// recurrent state does not go back.
  void rewind(int64_t length) {
    length_ = length;
    ahead_.reset();
  }

  Progress on_reading;  ///< In tokens, when `read` or `score_tokens` has more than a block.

 private:
  /// What a step that has been started ahead of its call was given.
  struct Ahead {
    int64_t token;
    uint64_t seed;

    bool operator==(const Ahead&) const = default;
  };

  ModelStep step_to_read(int64_t count);
  CompiledStep& prepared(ModelStep step);
  void bind(CompiledStep& step, std::span<const int64_t> tokens);
  bool can_run_ahead();
  bool start_ahead(CompiledStep& step);
  Tensor run(ModelStep many_rows, std::span<const int64_t> tokens);

  Model& model_;
  Engine& engine_;
  Draws draws_;
  std::map<ModelStep, CompiledStep> prepared_;
  std::span<const int64_t> scalars_;
  int64_t length_ = 0;
  std::optional<bool> can_run_ahead_;
  std::optional<Ahead> ahead_;
};

}  // namespace logos
