// Several sequences that share each step of a model, and so each read of its weights.
#pragma once

#include "driver/models/model.h"

namespace logos {

/// The model must sample, and be made for at least two sequences. It and the engine must outlive
/// the batch.
class Batch {
 public:
  /// Sequence i, from 0, draws as a lone Sequence would with the seed plus i.
  Batch(Model& model, Engine& engine, uint64_t seed);

  Model& model() const { return model_; }
  int64_t length(size_t sequence) const { return lengths_[sequence]; }

  /// Compiles now what `read` would.
  void prepare(ModelStep step) { prepared(step); }

  /// Each sequence reads its tokens, which may be none. Gives the next token of each that read any.
  std::vector<std::optional<int64_t>> read(const std::vector<std::vector<int64_t>>& tokens);

 private:
  struct Rows;

  CompiledStep& prepared(ModelStep step);
  void run(const Rows& rows, std::vector<std::optional<int64_t>>& next);

  Model& model_;
  Engine& engine_;
  std::map<ModelStep, CompiledStep> prepared_;
  std::vector<int64_t> lengths_;
  std::vector<Draws> draws_;
};

}  // namespace logos
