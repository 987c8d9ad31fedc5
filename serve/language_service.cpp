// Completions and chat completions, from one running batch.
#include <fmt/format.h>

#include <random>

#include "runtime/formats/checkpoint.h"
#include "runtime/system/home.h"
#include "serve/job_queue.h"
#include "serve/limits.h"
#include "serve/replies.h"
#include "serve/service.h"

namespace logos::serve {
namespace {

using Queue = JobQueue<Request, Report>;

/// One request's choices, from its admission to its last chunk. It lives on the client's thread.
class Answer {
 public:
  Answer(Queue& queue, std::vector<Request> jobs, std::vector<Choice> choices, ReplyWriter writer,
         const Settings& settings, int64_t prompt_tokens, HasLeft has_left)
      : ticket_(queue, std::move(jobs),
                settings.streams || !settings.stops.empty() || settings.most_tool_calls == 1),
        choices_(std::move(choices)),
        has_spoken_(choices_.size()),
        writer_(std::move(writer)),
        choices_per_prompt_(settings.choices),
        owes_usage_(settings.streams_usage),
        prompt_tokens_(prompt_tokens),
        has_left_(std::move(has_left)) {}

  std::string whole() {
    while (!is_finished()) {
      for (auto& [index, report] : ticket_.next(has_left_)) add(index, std::move(report));
    }
    std::vector<Delta> deltas;
    for (Choice& choice : choices_) deltas.push_back(choice.take());
    return writer_.whole(deltas, usage());
  }

  std::vector<std::string> next_chunks() {
    std::vector<std::string> chunks;
    while (chunks.empty() && !is_finished()) {
      for (auto& [index, report] : ticket_.next(has_left_)) {
        add(index, std::move(report));
        const Delta delta = choices_[index].take();
        if (delta.empty()) continue;
        chunks.push_back(writer_.chunk(index, delta, !has_spoken_[index]));
        has_spoken_[index] = true;
      }
    }
    if (is_finished() && std::exchange(owes_usage_, false)) {
      chunks.push_back(writer_.usage_chunk(usage()));
    }
    return chunks;
  }

 private:
  bool is_finished() const { return std::ranges::all_of(choices_, &Choice::is_finished); }

  void add(int64_t index, Report report) {
    Choice& choice = choices_[index];
    if (choice.is_finished()) return;
    if (report.failure) throw Error(*report.failure);
    choice.add(std::move(report));
    if (choice.is_finished()) ticket_.cancel(index);
  }

  /// A prompt counts once, however many choices it has.
  Usage usage() const {
    Usage usage{.prompt_tokens = prompt_tokens_};
    for (int64_t index = 0; const Choice& choice : choices_) {
      if (index++ % choices_per_prompt_ == 0) usage.cached_tokens += choice.cached_tokens();
      usage.completion_tokens += choice.generated_tokens();
    }
    return usage;
  }

  Queue::Ticket ticket_;
  std::vector<Choice> choices_;
  std::vector<bool> has_spoken_;
  ReplyWriter writer_;
  int64_t choices_per_prompt_;
  bool owes_usage_;
  int64_t prompt_tokens_;
  HasLeft has_left_;
};

class LanguageService : public Service {
 public:
  LanguageService(Model& model, Engine& engine, LanguageOptions options)
      : options_(std::move(options)),
        tokenizer_(options_.files),
        end_tokens_(end_tokens(options_.files)),
        context_(model.context()),
        vocabulary_(model.vocabulary()),
        batch_(model, engine),
        queue_(options_.capacity) {
    options_.config.sampling(options_.sampling);  // A fault in the defaults shows now.
    load_chat_format();
    batch_.prepare();
  }

  Reply answer(Endpoint endpoint, std::string_view body, const HasLeft& has_left) override {
    if (endpoint == Endpoint::Embeddings) {
      throw Refusal(Status::BadRequest,
                    "this is a language model, and embeddings need an encoder, such as BERT");
    }
    if (endpoint == Endpoint::Chat) {
      const ChatRequest request = parse_chat_request(body);
      return start(request.settings, {encode(request.conversation)}, true, has_left);
    }
    const CompletionRequest request = parse_completion_request(body);
    return start(request.settings, request.prompts, false, has_left);
  }

  void work() override {
    Queue::News news = queue_.take(batch_.is_idle());
    std::erase_if(jobs_, [&](const auto& entry) {
      if (std::ranges::count(news.cancelled, entry.second) == 0) return false;
      batch_.cancel(entry.first);
      return true;
    });
    for (auto& [job, request] : news.arrived) {
      try {
        jobs_[batch_.add(std::move(request))] = job;
      } catch (const Error& error) {
        fail(job, error.what());
      }
    }
    if (!batch_.is_idle()) step();
  }

  void close() override { queue_.close(); }
  int64_t unfinished() const override { return queue_.unfinished(); }
  int64_t context() const override { return context_; }

 private:
  /// A base model has no template, and still gives completions.
  void load_chat_format() try {
    chat_end_tokens_ = chat_.emplace(options_.files, options_.chat_format).end_tokens(tokenizer_);
    chat_end_tokens_.insert(chat_end_tokens_.end(), end_tokens_.begin(), end_tokens_.end());
  } catch (const Error& error) {
    if (!options_.chat_format.empty()) throw;
    chat_.reset();
    options_.on_note("chat completions will be refused: " + error.message());
  }

  /// An error's words for a client, without the file that they start with.
  std::string without_paths(const Error& error) const {
    std::string text = error.message();
    for (const std::string& path :
         {options_.files.string(), options_.chat_format, home_folder().string()}) {
      const size_t end = text.find(": ", path.size());
      if (!path.empty() && text.starts_with(path) && end != std::string::npos)
        text.erase(0, end + 2);
    }
    return text.substr(0, text.find("\nhelp: "));
  }

  Tokens encode(const Conversation& conversation) const try {
    if (!chat_) {
      throw bad_parameter("messages",
                          "cannot be used, as the model has no usable chat template; use "
                          "/v1/completions, or start the server with --chat-format");
    }
    const std::vector<Passage> passages = chat_->spell(conversation);
    std::string text;
    for (const Passage& passage : passages) text += passage.text;
    check_text_bytes(std::ssize(text), context_, "messages");
    check_nothing_is_dropped(conversation, text);
    return tokenizer_.encode_passages(passages);
  } catch (const Error& error) {
    throw bad_parameter("messages", "is refused by the chat template: " + without_paths(error));
  }

  /// A template that knows nothing of tools renders the same `text` without them.
  void check_nothing_is_dropped(const Conversation& conversation, const std::string& text) const {
    const auto refuse_if_unused = [&](const Conversation& without, const std::string& parameter) {
      if (!renders_as(without, text)) return;
      throw bad_parameter(parameter, "is not supported by this model's chat template",
                          "unsupported_parameter");
    };
    if (!conversation.tools.is_null()) {
      refuse_if_unused({conversation.messages, nullptr, conversation.variables}, "tools");
    }
    Conversation without_calls = conversation;
    std::string parameter;
    for (size_t index = 0; index < conversation.messages.size(); ++index) {
      if (without_calls.messages[index].erase("tool_calls") == 0) continue;
      parameter = fmt::format("messages[{}].tool_calls", index);
    }
    if (!parameter.empty()) refuse_if_unused(without_calls, parameter);
  }

  bool renders_as(const Conversation& conversation, const std::string& text) const try {
    return chat_->render(conversation) == text;
  } catch (const Error&) {
    return false;
  }

  void check_id(int64_t token, const char* parameter) const {
    if (token < vocabulary_) return;
    throw bad_parameter(parameter, fmt::format("has the token id {}, but the model's are 0 to {}",
                                               token, vocabulary_ - 1));
  }

  Tokens tokens_of(const Prompt& prompt, const char* parameter) const {
    const auto* text = std::get_if<std::string>(&prompt);
    if (text != nullptr) check_text_bytes(std::ssize(*text), context_, parameter);
    Tokens tokens;
    try {
      tokens = text != nullptr ? tokenizer_.encode_prompt(*text) : std::get<Tokens>(prompt);
    } catch (const Error& error) {
      throw bad_parameter(parameter, "cannot be tokenized: " + without_paths(error));
    }
    check_token_count(std::ssize(tokens), context_, parameter);
    for (const int64_t token : tokens) check_id(token, parameter);
    return tokens;
  }

  SamplingRule sampling_of(const Settings& settings) const try {
    const auto either = [&](auto member) {
      return settings.sampling.*member ? settings.sampling.*member : options_.sampling.*member;
    };
    using Options = SamplingOptions;
    const Options given{either(&Options::temperature), either(&Options::top_k),
                        either(&Options::top_p), either(&Options::min_p),
                        either(&Options::repetition_penalty)};
    for (const auto& [token, bias] : settings.logit_bias) check_id(token, "logit_bias");
    const std::optional<uint64_t> seed = settings.seed ? settings.seed : options_.seed;
    return {.sample = options_.config.sampling(given),
            .seed = seed ? *seed : std::random_device()(),
            .presence_penalty = settings.presence_penalty,
            .frequency_penalty = settings.frequency_penalty,
            .logit_bias = settings.logit_bias};
  } catch (const Error& error) {
    throw bad_parameter("temperature", "cannot be honoured: " + without_paths(error));
  }

  void check_log_probabilities(const std::vector<Request>& jobs) const {
    int64_t total = 0;
    for (const Request& job : jobs) {
      if (!job.alternatives) continue;
      const int64_t prompt = job.scores_prompt ? std::ssize(job.prompt) : 0;
      total += std::min(prompt + job.max_tokens, context_) * (1 + *job.alternatives);
    }
    if (total <= kMostLogProbabilities) return;
    throw bad_parameter("logprobs",
                        fmt::format("could give {} numbers, but a reply holds at most {}; lower "
                                    "max_tokens, or ask for fewer texts or alternatives",
                                    total, kMostLogProbabilities));
  }

  Reply start(const Settings& settings, const std::vector<Prompt>& prompts, bool is_chat,
              const HasLeft& has_left) {
    if (const int64_t count = std::ssize(prompts) * settings.choices; count > options_.capacity) {
      throw bad_parameter(settings.choices > 1 ? "n" : "prompt",
                          fmt::format("asks for {} texts, but the server holds at most {} at once",
                                      count, options_.capacity));
    }
    Request job{.prompt = {},
                .max_tokens = std::min(settings.max_tokens.value_or(context_), context_),
                .sampling = sampling_of(settings),
                .alternatives = settings.alternatives,
                .scores_prompt = settings.echoes && settings.alternatives};
    if (!settings.ignores_end) job.end_tokens = is_chat ? chat_end_tokens_ : end_tokens_;

    std::vector<Request> jobs;
    std::vector<Choice> choices;
    int64_t prompt_tokens = 0;
    for (const Prompt& prompt : prompts) {
      job.prompt = tokens_of(prompt, is_chat ? "messages" : "prompt");
      prompt_tokens += std::ssize(job.prompt);
      for (int64_t choice = 0; choice < settings.choices; ++choice) {
        jobs.emplace_back(job).sampling.seed += choice;
        choices.emplace_back(tokenizer_, settings, prompt, job.prompt);
      }
    }
    check_log_probabilities(jobs);
    const auto answer =
        std::make_shared<Answer>(queue_, std::move(jobs), std::move(choices),
                                 ReplyWriter(tokenizer_, options_.name, is_chat, settings),
                                 settings, prompt_tokens, has_left);
    if (!settings.streams) return {answer->whole()};
    return {.next_events = [answer] { return answer->next_chunks(); }};
  }

  void fail(JobId job, const std::string& reason) {
    queue_.deliver(job, {.request = 0, .failure = reason}, true);
  }

  void step() try {
    for (Report& report : batch_.step()) {
      const JobId job = jobs_.at(report.request);
      const bool is_last = report.stop || report.failure;
      if (is_last) jobs_.erase(report.request);
      queue_.deliver(job, std::move(report), is_last);
    }
  } catch (const std::exception& error) {
    // No one request is known to be at fault. They all end, and the server goes on.
    for (const auto& [request, job] : std::exchange(jobs_, {})) {
      batch_.cancel(request);
      fail(job, error.what());
    }
  }

  // The clients' threads only read these.
  LanguageOptions options_;
  Tokenizer tokenizer_;
  std::optional<ChatFormat> chat_;
  Tokens end_tokens_;
  Tokens chat_end_tokens_;
  int64_t context_;
  int64_t vocabulary_;

  // Only the model's thread touches these.
  Batch batch_;
  std::map<RequestId, JobId> jobs_;

  Queue queue_;
};

}  // namespace

std::unique_ptr<Service> make_language_service(Model& model, Engine& engine,
                                               LanguageOptions options) {
  return std::make_unique<LanguageService>(model, engine, std::move(options));
}

}  // namespace logos::serve
