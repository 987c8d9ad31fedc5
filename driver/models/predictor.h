// A language model that continues any text, and reads only what it has not read already.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "driver/compiler.h"
#include "driver/models/batch.h"

namespace logos {

/// An answer depends on its arguments alone, so several texts may take turns; each change of text
/// costs reading it again. One thread at a time may use it.
class Predictor {
 public:
  Predictor(Compiler compiler, std::filesystem::path folder, ModelOptions options);

  const Compiler& compiler() const { return compiler_; }
  Model& model() const { return *model_; }

  /// Reads at most a block of `text`, so that its caller can stop between blocks. Gives the token
  /// after the text once all of it has been read.
  std::optional<int64_t> advance(std::span<const int64_t> text, const op::Sample& sampling,
                                 uint64_t seed);

  /// F32, with a row for each token.
  Tensor logits(std::span<const int64_t> text);

  /// For several prompts, of which the longest has `prompt_length` tokens. The batch has the same
  /// weights, and lasts until `advance` or `logits` is next called. `sequences` is always the same.
  Batch& start_batch(int64_t sequences, int64_t prompt_length);

 private:
  /// The choice of a token is part of the model's graphs. The packed weights stay.
  void sample_with(const std::optional<op::Sample>& sampling);

  /// Forgets the text, before a prompt of this length.
  void start_again(int64_t prompt_length);
  void make_model();
  void end_batch();

  Compiler compiler_;
  std::filesystem::path folder_;
  ModelOptions options_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Sequence> sequence_;
  std::unique_ptr<Model> batch_model_;
  std::unique_ptr<Batch> batch_;
  bool reads_prompt_length_ = false;
  std::vector<int64_t> text_;  ///< It starts with the tokens that the sequence has read.
};

}  // namespace logos
