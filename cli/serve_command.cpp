// `serve`: a model behind the OpenAI API.
#include <fmt/format.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/requirements.h"
#include "cli/setup.h"
#include "driver/models/embedding.h"
#include "runtime/ranks.h"
#include "serve/access.h"
#include "serve/http_server.h"

namespace logos::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKeyVariable = "LOGOSC_API_KEY";

std::atomic<bool> is_asked_to_stop = false;

/// The first SIGINT or SIGTERM asks the server to stop. A second ends the process as usual.
void catch_signals() {
  const auto ask = [](int) {
    is_asked_to_stop = true;
    std::signal(SIGINT, SIG_DFL);
    std::signal(SIGTERM, SIG_DFL);
  };
  std::signal(SIGINT, ask);
  std::signal(SIGTERM, ask);
}

std::string api_key(const Arguments& arguments) {
  const char* variable = std::getenv(kKeyVariable);
  std::string key = arguments.api_key.value_or(variable != nullptr ? variable : "");
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (!std::ranges::all_of(key, is_visible) || arguments.api_key == "") {
    throw UsageError("an API key must be one or more ASCII characters, with no spaces");
  }
  if (key.empty() && !serve::is_loopback(arguments.host)) {
    throw UsageError(
        fmt::format("other machines may reach --host {}, so it needs an API key: set "
                    "{}, or give --api-key",
                    arguments.host, kKeyVariable));
  }
  return key;
}

/// A hub name as it was typed, but only the last part of a path.
std::string public_name(const Arguments& arguments) {
  if (!arguments.name.empty()) return arguments.name;
  const std::string& model = arguments.subject;
  if (!fs::exists(model) && !model.starts_with('~')) return model;
  const fs::path path = fs::absolute(model).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

void run(serve::HttpServer& server, serve::Service& service, const serve::HttpOptions& http) {
  check_given_schedules();
  catch_signals();
  print(fmt::format("Serving {} at {}/v1\n", http.model_name, server.address()));
  server.run(service, [] { return is_asked_to_stop.load(); });
}

void serve_language_model(const Arguments& arguments, const Compiler& compiler,
                          serve::HttpServer& server, const serve::HttpOptions& http) {
  const fs::path files = model_files(arguments);
  serve::LanguageOptions language{
      .name = http.model_name,
      .files = files,
      .capacity = http.capacity,
      .chat_format = arguments.chat_format,
      .config = arguments.ignore_generation_config ? GenerationConfig() : GenerationConfig(files),
      .sampling = given_sampling(arguments),
      .seed = arguments.sample_seed,
      .on_note = note};
  ModelOptions options = model_options(arguments);
  options.sequences = arguments.parallel;
  Model model(files, options);
  enforce_requirements(arguments, compiler, model);
  suggest_fast(arguments, model);
  const std::unique_ptr<Engine> engine = compiler.make_engine();
  run(server, *serve::make_language_service(model, *engine, std::move(language)), http);
}

void serve_encoder(const Arguments& arguments, const Compiler& compiler, serve::HttpServer& server,
                   const serve::HttpOptions& http) {
  if (arguments.context != 0 || arguments.block != 0 || !arguments.chat_format.empty()) {
    throw UsageError("--context, --block and --chat-format are for a language model");
  }
  if (arguments.temperature || arguments.top_k || arguments.top_p || arguments.min_p ||
      arguments.repetition_penalty || arguments.sample_seed) {
    throw UsageError(
        "an encoder does not sample, so the sampling options are for a language model");
  }
  const std::unique_ptr<Engine> engine = compiler.make_engine();
  const std::unique_ptr<Embedder> embedder = load_embedder(arguments, compiler);
  run(server, *serve::make_embedding_service(*embedder, *engine, http.model_name, http.capacity),
      http);
}

}  // namespace

void serve_command(const Arguments& arguments) {
  if (ranks().count > 1) {
    throw UsageError("serve runs as one process, since it cannot pass its requests to other ranks");
  }
  const serve::HttpOptions http{.host = arguments.host,
                                .port = arguments.port,
                                .api_key = api_key(arguments),
                                .model_name = public_name(arguments),
                                .capacity = arguments.parallel + arguments.queue,
                                .on_failure = [](std::string_view reason) { complain(reason); }};
  const Compiler compiler = make_compiler(arguments);
  if (model_files(arguments).empty()) {
    throw UsageError("serve needs a model: a folder, a hub name or a .gguf file");
  }
  const bool is_language_model = names_model(arguments);
  // The port is taken before the model is compiled, so that a clash shows at once.
  serve::HttpServer server(http);
  (is_language_model ? serve_language_model : serve_encoder)(arguments, compiler, server, http);
}

}  // namespace logos::cli
