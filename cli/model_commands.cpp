#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <iostream>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/requirements.h"
#include "cli/setup.h"
#include "driver/models/inference.h"
#include "driver/reports/json.h"
#include "driver/reports/stopwatch.h"
#include "driver/reports/wording.h"
#include "runtime/formats/checkpoint.h"
#include "runtime/formats/tensor_file.h"
#include "runtime/ranks.h"
#include "runtime/system/files.h"
#include "runtime/text/chat.h"
#include "runtime/text/text.h"

namespace logos::cli {
namespace {

std::vector<int64_t> parse_tokens(std::string_view list) {
  constexpr std::string_view kSeparators = ", \t\r\n";
  std::vector<int64_t> tokens;
  for (size_t begin = list.find_first_not_of(kSeparators); begin != std::string_view::npos;) {
    const size_t end = list.find_first_of(kSeparators, begin);
    const std::string_view word = list.substr(begin, end - begin);
    const auto [rest, fault] = std::from_chars(word.begin(), word.end(), tokens.emplace_back());
    if (fault != std::errc{} || rest != word.end()) {
      throw UsageError(fmt::format("expected token ids such as 5,17,3, found '{}'", word));
    }
    begin = list.find_first_not_of(kSeparators, end);
  }
  return tokens;
}

/// Lets another program take turns with this one.
bool wait_for_turn(std::span<const double> seconds) {
  if (!seconds.empty()) print(fmt::format("{}\n", seconds.back()));
  std::string line;
  return !on_any_rank(ranks().index == 0 && !std::getline(std::cin, line));
}

Conversation read_conversation(const std::filesystem::path& file) {
  const std::string text = read_text_file(file);
  try {
    return parse_conversation(text);
  } catch (const Error& fault) {
    throw file_error(file, fault.message());
  }
}

void print_chat(const Arguments& arguments) {
  const Conversation conversation = read_conversation(arguments.messages_file);
  const std::filesystem::path model = find_model(arguments.subject);
  const ChatFormat format(model, arguments.chat_format);
  if (arguments.renders) return print(format.render(conversation));
  print(fmt::format("{}\n", fmt::join(format.encode(Tokenizer(model), conversation), ",")));
}

}  // namespace

void score_command(const Arguments& arguments) {
  if (!arguments.tokens && arguments.text_file.empty()) {
    throw UsageError("score needs --tokens or --text");
  }
  const Compiler compiler = make_compiler(arguments);
  ModelOptions options = model_options(arguments);
  const std::filesystem::path folder = find_model(arguments.subject);
  const std::vector<int64_t> tokens =
      arguments.tokens ? parse_tokens(*arguments.tokens)
                       : Tokenizer(folder).encode_prompt(read_text_file(arguments.text_file));
  const int64_t count = std::ssize(tokens);
  if (count == 0) throw Error("there are no tokens to score");
  if (arguments.tokens) options.tokens_needed = count;
  options.prompt_length = count;
  Model model(folder, options);
  check_output(arguments.output, folder);
  enforce_requirements(arguments, compiler, model);

  const std::unique_ptr<Engine> engine = compiler.make_engine();
  Sequence sequence(model, *engine);
  sequence.on_reading = progress_bar("Scoring");
  if (arguments.tokens) sequence.check_room(count);
  if (count > model.context()) {
    note(fmt::format("the text has {} tokens, and is scored in separate windows of {}", count,
                     model.context()));
  }
  const Stopwatch time;
  const TextScore score = score_tokens(sequence, tokens, !arguments.output.empty());
  remark("Compiled and scored " + spell_speed(count, time.seconds()));
  if (!arguments.output.empty() && ranks().index == 0) {
    check_output(arguments.output, folder);
    write_safetensors(arguments.output, {{"logits", score.logits}});
  }
  if (score.predictions == 0) return note("a perplexity needs at least 2 tokens");
  print(fmt::format("perplexity {:.4f}\n", score.perplexity()));
}

void bench_command(const Arguments& arguments) {
  if (arguments.prefill == 0 && arguments.decode == 0) {
    throw UsageError("--prefill 0 and --decode 0 leave nothing to measure");
  }
  Compiler compiler = make_compiler(arguments);
  BenchOptions options{arguments.prefill, arguments.decode, arguments.depth, arguments.repeats};
  if (arguments.paced) options.pace = wait_for_turn;
  std::vector<Measurement> measurements;
  if (names_model(arguments)) {
    ModelOptions wanted = model_options(arguments);
    make_room(options, wanted);
    // On a GPU the way from one step's logits to the next step's token is a real part of the time.
    if (arguments.target == "ptx") wanted.sampling = op::Sample{.temperature = 0};
    Model model(find_model(arguments.subject), wanted);
    enforce_requirements(arguments, compiler, model);
    measurements = bench_model(compiler, model, options);
  } else {
    if (options.prefill || options.decode || options.depth != 0) {
      throw UsageError("--prefill, --decode and --depth are for a model, not a file");
    }
    const LoadedProgram loaded = load_program(arguments);
    enforce_requirements(arguments, compiler, loaded);
    measurements.push_back(bench_program(compiler, *loaded.program, loaded.environment, options));
  }
  if (arguments.simulate) note("these are the simulator's times, not the target's");
  if (arguments.paced) return;
  if (arguments.json) return print(to_json(measurements));
  std::vector<std::string> texts;
  for (const Measurement& measurement : measurements) texts.push_back(to_string(measurement));
  print(fmt::format("{}", fmt::join(texts, "\n")));
}

void tokenize_command(const Arguments& arguments) {
  if (!arguments.messages_file.empty()) return print_chat(arguments);
  if (!arguments.tokens && arguments.text_file.empty()) {
    throw UsageError("tokenize needs --text, --messages or --decode");
  }
  const Tokenizer tokenizer(find_model(arguments.subject));
  if (arguments.tokens) return print(tokenizer.decode(parse_tokens(*arguments.tokens)));
  print(fmt::format("{}\n", fmt::join(tokenizer.encode(read_text_file(arguments.text_file)), ",")));
}

}  // namespace logos::cli
