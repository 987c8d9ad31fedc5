// Embeddings, from an encoder.
#include <fmt/format.h>

#include "driver/models/embedding.h"
#include "serve/job_queue.h"
#include "serve/replies.h"
#include "serve/service.h"

namespace logos::serve {
namespace {

/// Between steps, a request whose client has left is dropped.
constexpr size_t kTextsInStep = 64;

struct Embedded {
  std::vector<std::vector<float>> vectors{};  ///< Of a request's next texts.
  std::optional<std::string> failure{};
};

using Queue = JobQueue<std::vector<Tokens>, Embedded>;

class EmbeddingService : public Service {
 public:
  EmbeddingService(Embedder& embedder, Engine& engine, std::string name, int64_t capacity)
      : embedder_(embedder),
        engine_(engine),
        name_(std::move(name)),
        width_(embedder.vectors_of(engine, {{0}}).cols()),
        queue_(capacity) {}

  Reply answer(Endpoint endpoint, std::string_view body, const HasLeft& has_left) override {
    if (endpoint != Endpoint::Embeddings) {
      throw Refusal(Status::BadRequest, "this model is an encoder, and gives only embeddings");
    }
    const EmbeddingRequest request = parse_embedding_request(body);
    if (request.dimensions.value_or(width_) != width_) {
      throw bad_parameter("dimensions", fmt::format("is not supported, except as {}", width_),
                          "unsupported_value");
    }
    std::vector<Tokens> texts;
    int64_t tokens = 0;
    for (const Prompt& input : request.inputs) {
      tokens += std::ssize(texts.emplace_back(tokens_of(input)));
    }
    Queue::Ticket ticket(queue_, {texts}, /*is_eager=*/false);
    std::vector<std::vector<float>> vectors;
    for (auto& [index, embedded] : ticket.next(has_left)) {
      if (embedded.failure) throw Error(*embedded.failure);
      std::ranges::move(embedded.vectors, std::back_inserter(vectors));
    }
    return {embeddings_reply(name_, vectors, request.is_base64, tokens)};
  }

  void work() override {
    Queue::News news = queue_.take(waiting_.empty());
    for (const JobId job : news.cancelled) waiting_.erase(job);
    waiting_.merge(news.arrived);
    if (waiting_.empty()) return;

    auto& [job, texts] = *waiting_.begin();
    const auto end = texts.begin() + static_cast<int64_t>(std::min(kTextsInStep, texts.size()));
    Embedded embedded = embed({texts.begin(), end});
    texts.erase(texts.begin(), end);
    const bool is_last = texts.empty() || embedded.failure;
    queue_.deliver(job, std::move(embedded), is_last);
    if (is_last) waiting_.erase(waiting_.begin());
  }

  void close() override { queue_.close(); }
  int64_t unfinished() const override { return queue_.unfinished(); }
  int64_t context() const override { return embedder_.most_tokens(); }

 private:
  Tokens tokens_of(const Prompt& input) const {
    const auto* text = std::get_if<std::string>(&input);
    if (text != nullptr) check_text_bytes(std::ssize(*text), context(), "input");
    Tokens tokens = text != nullptr ? embedder_.encode(*text) : std::get<Tokens>(input);
    check_token_count(std::ssize(tokens), context(), "input");
    for (const int64_t token : tokens) {
      if (text != nullptr || !embedder_.tokenizer().bytes_of(token).empty()) continue;
      throw bad_parameter("input", fmt::format("has the id {}, which is no token", token));
    }
    return tokens;
  }

  Embedded embed(const std::vector<Tokens>& texts) try {
    const Tensor rows = embedder_.vectors_of(engine_, texts);
    const auto* next = reinterpret_cast<const float*>(rows.bytes());
    Embedded embedded;
    for (size_t row = 0; row < texts.size(); ++row, next += width_) {
      embedded.vectors.emplace_back(next, next + width_);
    }
    return embedded;
  } catch (const std::exception& error) {
    return {.failure = error.what()};
  }

  Embedder& embedder_;
  Engine& engine_;
  std::string name_;
  int64_t width_;
  std::map<JobId, std::vector<Tokens>> waiting_;  ///< The texts that are left, oldest job first.
  Queue queue_;
};

}  // namespace

std::unique_ptr<Service> make_embedding_service(Embedder& embedder, Engine& engine,
                                                std::string name, int64_t capacity) {
  return std::make_unique<EmbeddingService>(embedder, engine, std::move(name), capacity);
}

}  // namespace logos::serve
