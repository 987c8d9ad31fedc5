#include "cli/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "codegen/target.h"
#include "driver/reports/gpus.h"
#include "ir/graph.h"

namespace logos::cli {
namespace {

constexpr const char* kAbout =
    "logosc compiles tensor programs, written in English, into fused kernels.";

constexpr const char* kExamples = R"(Examples:
  logosc run examples/attention.lg
  logosc phrases average
  logosc explain examples/attention.lg --html plan.html
  logosc verify examples/attention.lg --target ptx --simulate
  logosc build examples/attention.lg --target msl -o attention
  logosc generate HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt "Why is the sky blue?"

A MODEL is a Hugging Face folder, a hub name or a .gguf file.
`logosc COMMAND --help` lists a command's options.
The exit status is 1 for a fault in a program or its data, and 2 for a wrong command line.)";

constexpr int64_t kMostTokens = 1 << 30;
constexpr int64_t kMostThreads = 4096;
constexpr int64_t kMostParallel = 256;
constexpr int64_t kMostQueued = 4096;

/// One command, to which groups of options are added.
class CommandOptions {
 public:
  CommandOptions(CLI::App& app, Arguments& arguments, const char* name, const char* about,
                 const char* example)
      : command_(*app.add_subcommand(name, about)), arguments_(arguments) {
    command_.footer(std::string("Example:\n  logosc ") + name + ' ' + example);
  }

  template <class Value>
  CLI::Option* option(const char* name, const char* placeholder, Value& value, const char* about) {
    return command_.add_option(name, value, about)
        ->option_text(placeholder)
        ->allow_extra_args(false)
        ->group(group_);
  }

  template <class Value>
  CLI::Option* count(const char* name, Value& value, int64_t least, const char* about) {
    return option(name, "N", value, about)->check(CLI::Range(least, kMostTokens));
  }

  CLI::Option* flag(const char* name, bool& value, const char* about) {
    return command_.add_flag(name, value, about)->option_text(" ")->group(group_);
  }

  CLI::Option* subject(const char* name, const char* about) {
    return command_.add_option(name, arguments_.subject, about)->option_text(" ")->required();
  }

  void file_or_model() {
    subject("FILE_OR_MODEL", "A .lg file, or a model: a folder, a hub name or a .gguf file");
  }
  void model() { subject("MODEL", "A model's folder, a hub name or a .gguf file"); }
  void json() { flag("--json", arguments_.json, "Print JSON"); }

  void keep() {
    option("--keep", "NAME", arguments_.keep, "Make this tensor a result too (repeats)");
  }

  void inputs() {
    option("--input", "FILE", arguments_.inputs,
           "Bind tensors from a .safetensors file, or one as NAME=file.npy (repeats)");
  }

  /// A text or its tokens, and not both.
  void text_or_tokens(const char* tokens_name, const char* about_tokens, const char* about_text) {
    CLI::Option* text = option("--text", "FILE", arguments_.text_file, about_text);
    option(tokens_name, "5,17,3", arguments_.tokens, about_tokens)->excludes(text);
  }

  void settings() {
    option("--set", "NAME=VALUE", arguments_.settings,
           "Give a scalar input, a size or a setting (repeats)");
  }

  void program_options() {
    group_ = "PROGRAM";
    settings();
    option("--entry", "NAME", arguments_.entry, "The function to compile (default: Main)");
    option("--emit", "LEVEL", arguments_.emit,
           "Print the logos, graph, plan, tiles or code instead")
        ->check(CLI::IsMember({"logos", "graph", "plan", "tiles", "code"}));
  }

  void model_program() {
    group_ = "MODEL";
    option("--program", "FILE", arguments_.program, "Replaces the standard library's program");
  }

  void model_options() {
    model_program();
    count("--context", arguments_.context, 1,
          "The cache's rows (default: the model's, at most 4096, or what is needed)");
    count("--block,--chunk", arguments_.block, 1, "The most tokens a step (default: 512)");
  }

  /// An option that fills a vector would take "[a, b]" for a list.
  void texts(const char* name, const char* placeholder,
             const std::function<void(const std::string&)>& add, const char* about) {
    command_.add_option_function<std::string>(name, add, about)
        ->option_text(placeholder)
        ->trigger_on_parse();
  }

  void prompts() {
    Arguments& given = arguments_;
    const auto add_file = [&given](const std::string& file) {
      given.prompt_files.insert(given.prompts.size());
      given.prompts.push_back(file);
    };
    texts(
        "--prompt", "TEXT", [&given](const auto& text) { given.prompts.push_back(text); },
        "The text to continue (repeats, for a batch)");
    texts("--prompt-file", "FILE", add_file,
          "The same from a UTF-8 file, or - for standard input (repeats)");
    texts(
        "--stop", "TEXT", [&given](const auto& text) { given.stops.push_back(text); },
        "End the text just before this (repeats)");
  }

  void sampling_options() {
    group_ = "SAMPLING";
    const CLI::Range fraction(0.0, 1.0);
    option("--temperature", "X", arguments_.temperature,
           "0 is greedy (default: the model's, or else 0, or 1 with any of the next three)")
        ->check(CLI::NonNegativeNumber);
    count("--top-k", arguments_.top_k, 0, "Keep the N likeliest tokens (0 keeps all)");
    option("--top-p", "X", arguments_.top_p, "Keep the fewest that have this much probability")
        ->check(fraction & CLI::PositiveNumber);
    option("--min-p", "X", arguments_.min_p, "Keep those at least X times as likely as the best")
        ->check(fraction);
    option("--repetition-penalty", "X", arguments_.repetition_penalty,
           "Above 1, tokens already in the text are less likely")
        ->check(CLI::PositiveNumber);
    option("--seed", "N", arguments_.sample_seed, "Default: a new one, which is reported");
    flag("--ignore-generation-config", arguments_.ignore_generation_config,
         "Take no defaults for these, or for --max-tokens, from the model's files");
  }

  void many_rows() {
    flag("--many-rows", arguments_.many_rows, "A prompt's step, in place of one token's");
  }

  void target_options() {
    group_ = "TARGET";
    const std::string about = fmt::format("{} (default: cpu)", fmt::join(target_names(), ", "));
    option("--target", "NAME", arguments_.target, about.c_str())
        ->check(CLI::IsMember(target_names()));
    option("--arch", "NAME", arguments_.arch,
           "For ptx, sm_80 or sm_90a (default: the card's, else sm_80); for cpu, a processor; for "
           "spyre, the form to simulate, triton (default) or ktir");
    option("--launch", "HOW", arguments_.launch,
           "For ptx, a step is a graph (default), plain launches or one megakernel")
        ->check(CLI::IsMember({"graph", "plain", "megakernel"}));
    option("--cache-in", "PLACE", arguments_.cache_in,
           "For ptx, keep keys and values on the device (default) or the host")
        ->check(CLI::IsMember({"device", "host"}));
    option("--threads", "N", arguments_.threads, "Default: the physical cores that may be used")
        ->check(CLI::Range(int64_t{1}, kMostThreads));
    CLI::Option* simulate =
        flag("--simulate", arguments_.simulate, "Run the target's kernels on the host");
    flag("--reverse-threads", arguments_.reverse_threads,
         "Simulate a block's threads last to first")
        ->needs(simulate);
    flag("--no-kernel-cache", arguments_.no_kernel_cache,
         "Neither read nor write compiled kernels");
    flag("--no-tuning", arguments_.no_tuning, "Ignore the schedules that `tune` has kept");
  }

  void fusion_options() {
    group_ = "FUSION";
    flag("--no-fuse", arguments_.no_fuse, "One kernel for each op");
    option("--disable", "ID", arguments_.disabled, "Switch a class off (repeats)");
    option("--classes", "DIR", arguments_.class_folders, "Add a folder of classes (repeats)");
  }

  void numerics_options() {
    group_ = "NUMERICS";
    const CLI::IsMember written({"f16", "bf16", "int8", "q8_0"}, CLI::ignore_case);
    option("--weights", "F", arguments_.weights, "Round weights to f16, bf16, q8_0, q5_0 or q4_0")
        ->transform(
            CLI::IsMember({"f16", "bf16", "int8", "q8_0", "q5_0", "q4_0"}, CLI::ignore_case));
    option("--activations", "F", arguments_.activations,
           "Round each product's left side to int8, f16 or bf16")
        ->transform(written);
    option("--cache", "F", arguments_.cache, "Store keys and values as f16, bf16 or int8")
        ->transform(written);
    flag("--fast", arguments_.fast, "Narrow activations where that is quicker, and an f16 cache");
  }

  void compiler_options() {
    program_options();
    numerics_options();
    target_options();
    fusion_options();
    option("--require", "ID", arguments_.required, "Fail unless this class fires (repeats)");
    option("--schedule", "KERNEL=SIZES", arguments_.schedules,
           "Replace a kernel's tile sizes, as in matmul_0=rows:96,cols:64 (repeats)");
  }

 private:
  CLI::App& command_;
  Arguments& arguments_;
  std::string group_ = "OPTIONS";
};

void add_program_commands(CLI::App& app, Arguments& given) {
  CommandOptions run(app, given, "run", "Compile a program and run it",
                     "layer.lg --input in.safetensors --output out.safetensors");
  run.subject("FILE_OR_MODEL", "A .lg or .md file, or an encoder or a vision model");
  run.option("--program", "FILE", given.program, "A model's program, in place of the library's");
  run.inputs();
  run.option("-o,--output", "FILE", given.output, "Write the results as .safetensors");
  run.keep();
  run.compiler_options();

  CommandOptions check(app, given, "check", "Parse and type a program, and list its shapes",
                       "layer.lg --set T=16");
  check.file_or_model();
  check.inputs();
  check.model_options();
  check.many_rows();
  check.compiler_options();

  CommandOptions build(app, given, "build", "Write a target's code and plan.json",
                       "layer.lg --target ptx --arch sm_90a -o layer");
  build.file_or_model();
  build.option("-o,--output", "DIR", given.output, "The folder to write");
  build.keep();
  build.inputs();
  build.model_options();
  build.compiler_options();

  CommandOptions explain(app, given, "explain", "Show the kernels, and why a fusion was declined",
                         "layer.lg --disable add_norm");
  explain.file_or_model();
  explain.json();
  explain.option("--html", "FILE", given.html, "Also write one page with the graph and the code");
  const std::string about_gpu =
      fmt::format("Estimate a roofline for ptx on this GPU: {}", fmt::join(gpu_names(), ", "));
  explain.option("--gpu", "NAME", given.gpu, about_gpu.c_str());
  explain.keep();
  explain.inputs();
  explain.model_options();
  explain.many_rows();
  explain.compiler_options();

  CommandOptions verify(app, given, "verify",
                        "Compare a target with the reference, kernel by kernel",
                        "layer.lg --target msl --simulate");
  verify.file_or_model();
  verify.inputs();
  verify.keep();
  verify.option("--seed", "N", given.seed, "Of the inputs (default: 0)");
  verify
      .option("--tolerance", "X", given.tolerance, "Of a value's largest element (default: 1e-4)")
      ->check(CLI::NonNegativeNumber);
  verify.flag("--no-precision", given.no_precision, "Skip the report on what each rounding costs");
  verify.model_options();
  verify.compiler_options();

  CommandOptions tune(app, given, "tune", "Find and keep the fastest schedules for this device",
                      "model.gguf --fast --budget 120");
  tune.file_or_model();
  tune.option("--budget", "SECONDS", given.budget, "The time to search for (default: 60)")
      ->check(CLI::Range(0.001, 1e6));
  tune.inputs();
  tune.keep();
  tune.model_options();
  tune.compiler_options();

  CommandOptions classes(app, given, "classes", "List the fusion classes, and each target's answer",
                         "add_norm");
  classes.subject("ID", "One class, to be shown in full")->required(false);
  classes.json();
  classes.target_options();
  classes.fusion_options();

  CommandOptions phrases(app, given, "phrases",
                         "List the language's phrases, or find one by a word", "np.cumsum");
  phrases.subject("WORD", "In English, or a name from NumPy or PyTorch")->required(false);
  phrases.json();

  CommandOptions lsp(app, given, "lsp", "Serve an editor: errors, shapes, kernels and phrases",
                     "--target ptx --set T=16");
  lsp.flag("--stdio", given.stdio, "Speak on standard input and output, as it always does");
  lsp.option("--model", "PATH", given.subject, "A folder or .gguf file, for programs that need one")
      ->check(CLI::ExistingPath);
  lsp.count("--time-limit", given.time_limit, 1, "Seconds to spend on a file (default: 5)");
  lsp.settings();
  lsp.target_options();
  lsp.fusion_options();
}

void add_model_commands(CLI::App& app, Arguments& given) {
  CommandOptions generate(app, given, "generate", "Continue a text with a language model",
                          R"(openai-community/gpt2 --prompt "The sky is" --max-tokens 20)");
  generate.model();
  generate.prompts();
  generate.count("--max-tokens", given.max_tokens, 0,
                 "The most to generate (default: the model's, or 256)");
  CLI::Option* chat = generate.flag(
      "--chat", given.chat, "Use the chat format; with no --prompt, converse on standard input");
  generate.option("--system", "TEXT", given.system, "The chat's system message")->needs(chat);
  generate.option("--chat-format", "NAME", given.chat_format, "A format or a template's file")
      ->needs(chat);
  generate.json();
  generate.sampling_options();
  generate.model_options();
  generate.compiler_options();

  CommandOptions score(app, given, "score", "Give a text's perplexity under a language model",
                       "openai-community/gpt2 --text chapter.txt");
  score.model();
  score.text_or_tokens("--tokens", "Token ids, from 0", "A UTF-8 text");
  score.option("-o,--output", "FILE", given.output, "Write `logits` as .safetensors");
  score.model_options();
  score.compiler_options();

  CommandOptions bench(app, given, "bench", "Measure speed, with a profile by kernel",
                       "openai-community/gpt2 --prefill 256 --decode 64 --threads 2");
  bench.file_or_model();
  bench.count("--prefill", given.prefill, 0, "A prompt's tokens (default: 512; 0 skips it)");
  bench.count("--decode", given.decode, 0, "Single steps (default: 128; 0 skips them)");
  bench.count("--depth", given.depth, 0, "Tokens in the cache before those steps (default: 0)");
  bench.count("--repeat", given.repeats, 1, "The fewest timed runs (default: 3)");
  bench.flag("--paced", given.paced, "One run for each line of input; prints only its seconds");
  bench.json();
  bench.inputs();
  bench.model_options();
  bench.compiler_options();

  CommandOptions tokenize(app, given, "tokenize", "Turn a text into a model's token ids, or back",
                          "openai-community/gpt2 --decode 464,6766");
  tokenize.model();
  tokenize.text_or_tokens("--decode", "Print the text of these ids", "Print this UTF-8 text's ids");
  CLI::Option* messages =
      tokenize.option("--messages", "FILE", given.messages_file, "Print this JSON chat's ids")
          ->excludes("--text", "--decode");
  tokenize.flag("--render", given.renders, "Print the chat's prompt as text")->needs(messages);
  tokenize.option("--chat-format", "NAME", given.chat_format, "A format or a template's file")
      ->needs(messages);
}

void add_serve_command(CLI::App& app, Arguments& given) {
  CommandOptions serve(app, given, "serve", "Put a model behind the OpenAI API",
                       "HuggingFaceTB/SmolLM2-135M-Instruct --port 8000");
  serve.model();
  serve.option("--host", "HOST", given.host, "Default: 127.0.0.1; an outside address needs a key");
  serve.option("--port", "N", given.port, "Default: 8000; 0 picks a free one")
      ->check(CLI::Range(0, 65535));
  serve.option("--api-key", "KEY", given.api_key,
               "Clients must send it (default: $LOGOSC_API_KEY)");
  serve.option("--name", "NAME", given.name, "The model's id (default: its hub name or file name)");
  serve.option("--parallel", "N", given.parallel, "The texts generated at once (default: 8)")
      ->check(CLI::Range(int64_t{1}, kMostParallel));
  serve.option("--queue", "N", given.queue, "The most that may wait their turn (default: 256)")
      ->check(CLI::Range(int64_t{0}, kMostQueued));
  serve.option("--chat-format", "NAME", given.chat_format, "Default: the model's own template");
  serve.sampling_options();
  serve.model_options();
  serve.compiler_options();
}

void add_one_pass_commands(CLI::App& app, Arguments& given) {
  CommandOptions embed(
      app, given, "embed", "Give a vector for each line of a text, from an encoder",
      "sentence-transformers/all-MiniLM-L6-v2 --text lines.txt -o out.safetensors");
  embed.model();
  embed.option("--text", "FILE", given.text_file, "UTF-8, with a text on each line")->required();
  embed.option("-o,--output", "FILE", given.output, "Write `embeddings` as .safetensors")
      ->required();
  embed.model_program();
  embed.compiler_options();

  CommandOptions classify(app, given, "classify",
                          "Give an image's likeliest labels, from a vision model",
                          "microsoft/resnet-50 --image cat.jpg --top 3");
  classify.model();
  classify.option("--image", "FILE", given.image_file, "A JPEG or PNG file")->required();
  classify.count("--top", given.top, 1, "How many labels to give (default: 5)");
  classify.json();
  classify.model_program();
  classify.compiler_options();
}

/// A GPU implies the target, and the architecture unless one is given.
void apply_gpu(Arguments& arguments, bool names_target) try {
  const GpuModel& gpu = find_gpu(arguments.gpu);
  if (names_target && arguments.target != "ptx") throw UsageError("--gpu is for --target ptx");
  if (arguments.launch == "megakernel" || arguments.cache_in == "host")
    throw UsageError("there is no roofline for a megakernel, or for a cache in the host's memory");
  if (arguments.arch == "sm_90a" && gpu.arch != "sm_90a")
    throw UsageError(fmt::format("the {} cannot run code for sm_90a", gpu.product));
  arguments.target = "ptx";
  if (arguments.arch.empty()) arguments.arch = gpu.arch;
} catch (const Error& error) {
  throw UsageError(error.message());
}

}  // namespace

std::optional<Arguments> parse_arguments(int count, const char* const* words) {
  CLI::App app(kAbout, "logosc");
  app.set_version_flag("--version", "logosc " LOGOS_VERSION);
  app.footer(kExamples);
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  Arguments arguments;
  add_program_commands(app, arguments);
  add_model_commands(app, arguments);
  add_serve_command(app, arguments);
  add_one_pass_commands(app, arguments);
  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (app.get_subcommands().empty())
    throw UsageError("a command is needed, such as run or explain");
  const CLI::App& command = *app.get_subcommands().front();
  arguments.command = command.get_name();
  if (!arguments.gpu.empty()) apply_gpu(arguments, command.count("--target") != 0);
  return arguments;
}

}  // namespace logos::cli
