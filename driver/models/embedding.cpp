#include "driver/models/embedding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "driver/models/families.h"
#include "runtime/formats/tensor_stream.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

/// The lines that are sorted by length together, so that a batch needs little padding.
constexpr int64_t kWindowLines = 2048;

/// Enough rows to keep a matrix multiplication busy. More would only take memory.
constexpr int64_t kBatchLines = 32;
constexpr int64_t kBatchTokens = 1024;

int64_t most_tokens_of(PassModel& model, const EmbeddingConfig& config) {
  if (!declares(*model.program(), "input_ids"))
    throw Error("this model takes no text, and embed needs an encoder, such as BERT");
  const int64_t most = model.most("tokens");
  return std::min(most, config.most_tokens.value_or(most));
}

/// Appends to `vector`. `states` has a row of `width` for each token.
void pool(Pooling pooling, std::span<const double> states, int64_t width,
          std::vector<double>& vector) {
  const int64_t count = std::ssize(states) / width;
  const auto tokens = static_cast<double>(count);
  const auto weight_of = [&](int64_t token) -> double {
    switch (pooling) {
      case Pooling::First: return token == 0 ? 1 : 0;
      case Pooling::Last: return token == count - 1 ? 1 : 0;
      case Pooling::SumOverRoot: return 1 / std::sqrt(tokens);
      case Pooling::WeightedMean:
        return 2 * static_cast<double>(token + 1) / (tokens * (tokens + 1));
      default: return 1 / tokens;
    }
  };
  vector.resize(vector.size() + width, pooling == Pooling::Max ? -HUGE_VAL : 0);
  const std::span<double> result = std::span(vector).last(width);
  for (int64_t token = 0; token < count; ++token) {
    const double weight = weight_of(token);
    for (int64_t column = 0; column < width; ++column) {
      const double value = states[token * width + column];
      result[column] = pooling == Pooling::Max ? std::max(value, result[column])
                                               : result[column] + weight * value;
    }
  }
}

std::vector<double> vector_of(const EmbeddingConfig& config, std::span<const double> states,
                              int64_t width) {
  if (!std::ranges::all_of(states, [](double value) { return std::isfinite(value); })) {
    throw Error("the model gave a value that is NaN or infinite");
  }
  std::vector<double> vector;
  for (const Pooling pooling : config.poolings) pool(pooling, states, width, vector);
  if (!config.normalizes) return vector;
  constexpr double kLeastLength = 1e-12;  // As in PyTorch's `normalize`.
  const double length =
      std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
  for (double& value : vector) value /= std::max(length, kLeastLength);
  return vector;
}

/// The first of the `batch` is its longest.
TensorsByName padded(const std::vector<std::vector<int64_t>>& texts,
                     std::span<const int64_t> batch) {
  const int64_t length = std::ssize(texts[batch.front()]);
  Tensor ids(DType::I64, std::ssize(batch), length);
  Tensor mask(DType::I64, std::ssize(batch), length);
  for (int64_t row = 0; row < std::ssize(batch); ++row) {
    for (int64_t at = row * length; const int64_t id : texts[batch[row]]) {
      ids.set_int(at, id);
      mask.set_int(at++, 1);
    }
  }
  return {{"input_ids", std::move(ids)}, {"attention_mask", std::move(mask)}};
}

}  // namespace

Embedder::Embedder(const std::filesystem::path& folder, const ModelOptions& options)
    : config_(read_embedding_config(folder)),
      model_(folder, options, kBatchLines),
      most_tokens_(most_tokens_of(model_, config_)),
      tokenizer_(config_.lowercases ? Tokenizer(folder).lowercasing() : Tokenizer(folder)) {}

Embedder::Ids Embedder::encode(const std::string& text) const {
  return tokenizer_.encode(config_.prompt + text);
}

Embedder::Ids Embedder::ids_of(const LineReader::Line& line, int64_t number,
                               EmbeddingCounts& counts) const {
  Ids ids = encode(line.text);
  if (ids.empty()) {
    throw Error(
        fmt::format("line {} has no tokens, and this tokenizer adds none of its own", number));
  }
  if (line.is_cut || std::ssize(ids) > most_tokens_) {
    if (counts.cut_lines++ == 0) counts.first_cut_line = number;
  }
  tokenizer_.truncate(ids, most_tokens_);
  ids.shrink_to_fit();
  counts.tokens += std::ssize(ids);
  if (without_leading_space(line.text).empty()) ++counts.blank_lines;
  return ids;
}

Tensor Embedder::vectors_of(Engine& engine, const std::vector<Ids>& texts,
                            const Progress& progress) {
  const int64_t count = std::ssize(texts);
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t text) { return texts[text].size(); });

  Tensor vectors;
  std::vector<double> states;
  for (int64_t done = 0; done < count;) {
    if (progress) progress(done, count);
    const int64_t length = std::ssize(texts[order[done]]);
    const int64_t size = std::clamp<int64_t>(kBatchTokens / length, 1, model_.most("batch"));
    const auto batch = std::span(order).subspan(done, std::min(size, count - done));
    const TensorsByName results = model_.run(engine, padded(texts, batch));
    const auto found = results.find("last_hidden_state");
    if (found == results.end()) throw Error("this model gives no last_hidden_state");
    const int64_t width = found->second.cols();
    for (int64_t row = 0; row < std::ssize(batch); ++row) {
      states.resize(texts[batch[row]].size() * width);
      found->second.read_reals(row * length * width, states);
      const std::vector<double> vector = vector_of(config_, states, width);
      if (vectors.empty()) vectors = Tensor(DType::F32, count, std::ssize(vector));
      for (int64_t at = batch[row] * vectors.cols(); const double value : vector) {
        vectors.set_real(at++, value);
      }
    }
    done += std::ssize(batch);
  }
  return vectors;
}

EmbeddingCounts Embedder::embed(Engine& engine, LineReader& lines,
                                const std::filesystem::path& output) {
  EmbeddingCounts counts;
  int64_t read = 0;
  const auto report = [&](int64_t done) {
    if (on_embedding) on_embedding(done, lines.count());
  };
  stream_safetensors(output, "embeddings", lines.count(), [&] {
    const int64_t before = read;
    std::vector<Ids> texts(std::min(kWindowLines, lines.count() - read));
    for (Ids& ids : texts) ids = ids_of(lines.next(), ++read, counts);
    return vectors_of(engine, texts, [&](int64_t done, int64_t) { report(before + done); });
  });
  report(read);
  return counts;
}

}  // namespace logos
