// One vector for each line of a text, from an encoder.
#pragma once

#include <filesystem>

#include "driver/models/pass.h"
#include "runtime/formats/embedding_config.h"
#include "runtime/text/line_reader.h"
#include "runtime/text/tokenizer.h"

namespace logos {

struct EmbeddingCounts {
  int64_t tokens = 0;
  int64_t blank_lines = 0;
  int64_t cut_lines = 0;
  int64_t first_cut_line = 0;  ///< From 1.
};

class Embedder {
 public:
  Embedder(const std::filesystem::path& folder, const ModelOptions& options);

  PassModel& model() { return model_; }
  const EmbeddingConfig& config() const { return config_; }

  /// A longer line is cut to this many, the tokenizer's own start and end among them.
  int64_t most_tokens() const { return most_tokens_; }

  const Tokenizer& tokenizer() const { return tokenizer_; }

  /// With the checkpoint's prompt before it, and not cut.
  std::vector<int64_t> encode(const std::string& text) const;

  /// F32, with a row for each text. Each has from 1 to `most_tokens` ids.
  Tensor vectors_of(Engine& engine, const std::vector<std::vector<int64_t>>& texts,
                    const Progress& progress = nullptr);

  /// Writes the tensor `embeddings`, with a row for each line, of which there is at least one. Only
  /// a few thousand lines are in memory at once.
  EmbeddingCounts embed(Engine& engine, LineReader& lines, const std::filesystem::path& output);

  Progress on_embedding;  ///< In lines.

 private:
  using Ids = std::vector<int64_t>;

  Ids ids_of(const LineReader::Line& line, int64_t number, EmbeddingCounts& counts) const;

  EmbeddingConfig config_;
  PassModel model_;
  int64_t most_tokens_;
  Tokenizer tokenizer_;
};

}  // namespace logos
