// `generate`: one prompt, a batch of them, or a conversation.
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <random>

#include "cli/commands.h"
#include "cli/prompts.h"
#include "cli/requirements.h"
#include "cli/setup.h"
#include "driver/models/inference.h"
#include "driver/reports/json.h"
#include "driver/reports/wording.h"
#include "runtime/formats/checkpoint.h"
#include "runtime/formats/generation_config.h"
#include "runtime/ranks.h"
#include "runtime/text/chat_session.h"
#include "runtime/text/stop_strings.h"

namespace logos::cli {
namespace {

using Tokens = std::vector<int64_t>;

/// Each has a cache of its own, so any further prompts wait their turn.
constexpr int64_t kMostPromptsAtOnce = 16;

/// While one lives, a first Ctrl-C is only noted. A second ends the process as usual.
class Interruption {
 public:
  Interruption() {
    is_noted = 0;
    std::signal(SIGINT, [](int) {
      is_noted = 1;
      std::signal(SIGINT, SIG_DFL);
    });
  }
  ~Interruption() { std::signal(SIGINT, SIG_DFL); }
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  static bool has_happened() { return on_any_rank(is_noted != 0); }

 private:
  static inline volatile std::sig_atomic_t is_noted = 0;
};

uint64_t seed_of(const Arguments& arguments, const op::Sample& sampling) {
  if (arguments.sample_seed) return *arguments.sample_seed;
  const uint64_t seed = std::stoull(from_first_rank(std::to_string(std::random_device()())));
  if (sampling.temperature != 0) remark(fmt::format("Sampling with --seed {}", seed));
  return seed;
}

/// How the command's texts become tokens, and which tokens end a continuation.
class Prompter {
 public:
  Prompter(const Arguments& arguments, const std::filesystem::path& model)
      : tokenizer_(model), stops_(arguments.stops), end_tokens_(logos::end_tokens(model)) {
    if (!arguments.chat) return;
    const ChatFormat format(model, arguments.chat_format);
    chat_.emplace(format, tokenizer_, arguments.system);
    const Tokens more = format.end_tokens(tokenizer_);
    end_tokens_.insert(end_tokens_.end(), more.begin(), more.end());
  }

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::vector<std::string>& stops() const { return stops_; }
  void stop_after(int64_t max_tokens) { max_tokens_ = max_tokens; }
  StopRule stop_rule() const { return {max_tokens_, end_tokens_, Interruption::has_happened}; }

  const ChatSession& new_chat() const { return *chat_; }

  Tokens encode(const std::string& text) const {
    return chat_ ? chat_->after({}, text).prompt() : tokenizer_.encode_prompt(text);
  }

 private:
  Tokenizer tokenizer_;
  std::vector<std::string> stops_;
  Tokens end_tokens_;
  int64_t max_tokens_ = 0;
  std::optional<ChatSession> chat_;
};

void report_stop(StopReason stop, const Model& model) {
  if (stop == StopReason::MaxTokens) remark("Stopped at --max-tokens.");
  if (stop == StopReason::Interrupted) remark("Interrupted.");
  if (stop == StopReason::ContextFull) {
    remark(
        fmt::format("Stopped at the end of the context, which holds {} tokens.", model.context()));
  }
}

void report_speed(const std::vector<Tokens>& prompts, const std::vector<Continuation>& results) {
  int64_t read = 0;
  int64_t steps = 0;
  for (const Tokens& prompt : prompts) read += std::ssize(prompt);
  for (const Continuation& result : results) steps += result.generation.decode_steps;
  const Generation& times = results.front().generation;
  remark("Prompt: " + spell_speed(read, times.prompt_seconds));
  if (steps != 0) remark("Decode: " + spell_speed(steps, times.decode_seconds));
}

/// A continuation, as its tokens come.
class Transcript {
 public:
  Transcript(const Prompter& prompter, bool streams)
      : stream_(prompter.tokenizer(), prompter.stops()), streams_(streams) {}

  bool has_stopped() const { return stream_.has_stopped(); }

  void add(int64_t token) {
    result_.tokens.push_back(token);
    write(stream_.push(token));
  }

  Continuation finish(const Generation& generation) {
    write(stream_.finish());
    result_.generation = generation;
    if (has_stopped()) result_.generation.stop = StopReason::StopString;
    return result_;
  }

 private:
  void write(const std::string& text) {
    result_.text += text;
    if (streams_) print(text);
  }

  StoppingStream stream_;
  bool streams_;
  Continuation result_;
};

Continuation continue_one(Sequence& sequence, const Tokens& prompt, const Prompter& prompter,
                          bool streams) {
  const Interruption interruption;
  Transcript transcript(prompter, streams);
  StopRule rule = prompter.stop_rule();
  rule.is_interrupted = [&] { return Interruption::has_happened() || transcript.has_stopped(); };
  return transcript.finish(
      generate(sequence, prompt, rule, [&](int64_t token) { transcript.add(token); }));
}

/// Prompts for which the program gives different graphs, as with longrope, take turns as batches.
std::vector<Continuation> continue_all(Model& model, Engine& engine,
                                       const std::vector<Request>& requests,
                                       const Prompter& prompter,
                                       const std::function<Model(int64_t)>& model_for_length) {
  std::vector<int64_t> lengths;
  for (const Request& request : requests) lengths.push_back(std::ssize(request.prompt));
  const std::vector<std::vector<size_t>> groups = model.group_prompts(lengths);

  const Interruption interruption;
  std::vector<Transcript> transcripts(requests.size(), {prompter, /*streams=*/false});
  std::vector<Continuation> results(requests.size());
  double prompt_seconds = 0;
  double decode_seconds = 0;
  for (const std::vector<size_t>& group : groups) {
    std::optional<Model> own;
    if (groups.size() > 1) {
      own.emplace(model_for_length(lengths[group.front()]));
      engine.reset_state();
    }
    Batch batch(own ? *own : model, engine);
    std::vector<Request> members;
    for (const size_t index : group) members.push_back(requests[index]);
    const auto emit = [&](size_t member, int64_t token) {
      transcripts[group[member]].add(token);
      return !transcripts[group[member]].has_stopped();
    };
    const std::vector<Generation> done = generate(batch, members, emit, Interruption::has_happened);
    for (size_t member = 0; member < group.size(); ++member) {
      results[group[member]] = transcripts[group[member]].finish(done[member]);
    }
    prompt_seconds += done.front().prompt_seconds;
    decode_seconds += done.front().decode_seconds;
  }
  for (Continuation& result : results) {
    result.generation.prompt_seconds = prompt_seconds;
    result.generation.decode_seconds = decode_seconds;
  }
  return results;
}

/// Each line of standard input is a turn, until that or the context ends.
void converse(Sequence& sequence, const Prompter& prompter) {
  const bool is_typed = isatty(STDIN_FILENO) != 0;
  if (is_typed) remark("Ctrl-C stops a reply, and Ctrl-D ends the conversation.");
  ChatSession chat = prompter.new_chat();
  Continuation reply;
  for (std::string line;;) {
    if (is_typed) std::cerr << "> " << std::flush;
    if (on_any_rank(ranks().index == 0 && !std::getline(std::cin, line))) return;
    line = from_first_rank(line);
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_not_of(" \t") == std::string::npos) continue;

    Tokens read = chat.prompt();
    read.insert(read.end(), reply.tokens.begin(), reply.tokens.end());
    read.resize(sequence.length());
    // A stop string is no part of the conversation, though it may start within a token.
    if (reply.generation.stop == StopReason::StopString) {
      reply.tokens = prompter.tokenizer().encode_passages(std::array{Passage{reply.text}});
    }
    chat = chat.after(reply.tokens, line);
    const Tokens& prompt = chat.prompt();
    if (std::ssize(prompt) > sequence.model().context()) {
      return report_stop(StopReason::ContextFull, sequence.model());
    }
    // The template may have rewritten earlier turns, and a recurrent state cannot go back.
    if (read.size() >= prompt.size() || !std::equal(read.begin(), read.end(), prompt.begin())) {
      sequence.clear();
    }
    const Tokens unread(prompt.begin() + sequence.length(), prompt.end());
    reply = continue_one(sequence, unread, prompter, /*streams=*/true);
    print("\n");
    report_stop(reply.generation.stop, sequence.model());
    if (reply.generation.stop == StopReason::ContextFull) return;
  }
}

void print_results(const Arguments& arguments, const std::vector<Tokens>& prompts,
                   const std::vector<Continuation>& results, const Model& model) {
  if (arguments.json) return print(to_json(results));
  if (results.size() == 1) {
    // The line ends on standard error, so that standard output is the continuation alone.
    remark("");
    report_speed(prompts, results);
    return report_stop(results.front().generation.stop, model);
  }
  for (size_t index = 0; index < results.size(); ++index) {
    remark(fmt::format("Prompt {} of {}:", index + 1, results.size()));
    print(results[index].text + '\n');
    report_stop(results[index].generation.stop, model);
  }
  report_speed(prompts, results);
}

}  // namespace

void generate_command(const Arguments& arguments) {
  try {
    check_stop_strings(arguments.stops);
  } catch (const Error& error) {
    throw UsageError(error.message());
  }
  const std::vector<std::string> texts = read_prompts(arguments);
  const Compiler compiler = make_compiler(arguments);
  ModelOptions options = model_options(arguments);
  const SamplingOptions given = given_sampling(arguments);
  const std::filesystem::path folder = find_model(arguments.subject);
  const GenerationConfig config =
      arguments.ignore_generation_config ? GenerationConfig() : GenerationConfig(folder);
  const op::Sample sampling = config.sampling(given);
  if (texts.size() <= 1) options.sampling = sampling;
  Prompter prompter(arguments, folder);
  std::vector<Tokens> prompts;
  for (const std::string& text : texts) {
    const Tokens& prompt = prompts.emplace_back(prompter.encode(text));
    options.tokens_needed = std::max<int64_t>(options.tokens_needed, std::ssize(prompt));
  }
  options.sequences = std::clamp<int64_t>(std::ssize(prompts), 1, kMostPromptsAtOnce);
  options.prompt_length = options.tokens_needed;
  const auto max_tokens_after = [&](int64_t prompt_length) {
    return arguments.max_tokens ? *arguments.max_tokens : config.max_tokens(prompt_length);
  };
  prompter.stop_after(max_tokens_after(options.prompt_length));
  // A model's own limit can be huge, so the cache grows in full only for the user's.
  options.tokens_wanted =
      options.tokens_needed +
      arguments.max_tokens.value_or(std::min(prompter.stop_rule().max_tokens, kDefaultMaxTokens));
  Model model(folder, options);
  enforce_requirements(arguments, compiler, model);
  suggest_fast(arguments, model);

  const std::unique_ptr<Engine> engine = compiler.make_engine();
  if (prompts.size() > 1) {
    SamplingRule rule{sampling, seed_of(arguments, sampling)};
    std::vector<Request> requests;
    for (const Tokens& prompt : prompts) {
      requests.push_back(
          {prompt, max_tokens_after(std::ssize(prompt)), prompter.stop_rule().end_tokens, rule});
      ++rule.seed;
    }
    const auto model_for_length = [&](int64_t length) {
      options.prompt_length = length;
      return Model(folder, options);
    };
    return print_results(arguments, prompts,
                         continue_all(model, *engine, requests, prompter, model_for_length), model);
  }
  Sequence sequence(model, *engine, seed_of(arguments, sampling));
  sequence.on_reading = progress_bar("Reading the prompt");
  if (prompts.empty()) return converse(sequence, prompter);
  print_results(arguments, prompts,
                {continue_one(sequence, prompts.front(), prompter, !arguments.json)}, model);
}

}  // namespace logos::cli
