// A model behind the API, apart from HTTP.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/formats/generation_config.h"

namespace logos {
class Embedder;
class Engine;
class Model;
}  // namespace logos

namespace logos::serve {

enum class Endpoint : uint8_t { Chat, Completions, Embeddings };

using HasLeft = std::function<bool()>;

struct Reply {
  std::string json{};

  /// If set, the reply is a stream. Each call waits for some events, and none means its end.
  std::function<std::vector<std::string>()> next_events{};
};

class Service {
 public:
  virtual ~Service() = default;

  /// From any thread. It throws a Refusal for a fault of the request, as may `next_events`.
  virtual Reply answer(Endpoint endpoint, std::string_view body, const HasLeft& has_left) = 0;

  /// From the model's thread, again and again: one step, or a short wait if there is no work.
  virtual void work() = 0;

  /// Refuses the requests under way, and all later ones.
  virtual void close() = 0;

  virtual int64_t unfinished() const = 0;  ///< The jobs that run or wait.
  virtual int64_t context() const = 0;     ///< The most tokens in a text.
};

struct LanguageOptions {
  std::string name;  ///< What clients are told in place of the model's path.
  std::filesystem::path files;
  int64_t capacity = 1;  ///< The most sequences that run or wait.
  std::string chat_format{};
  GenerationConfig config{};
  SamplingOptions sampling{};  ///< Defaults that come before the config's.
  std::optional<uint64_t> seed{};
  std::function<void(std::string_view)> on_note{};
};

/// Each compiles all that a request can need. The model and the engine must outlive the service.
std::unique_ptr<Service> make_language_service(Model& model, Engine& engine,
                                               LanguageOptions options);
std::unique_ptr<Service> make_embedding_service(Embedder& embedder, Engine& engine,
                                                std::string name, int64_t capacity);

}  // namespace logos::serve
