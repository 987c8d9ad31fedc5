#include "cli/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "driver/models/pass.h"
#include "driver/named_options.h"
#include "driver/transforms/numerics.h"
#include "driver/transforms/plan_schedules.h"
#include "driver/tuning/schedule_book.h"
#include "frontend/faults.h"
#include "ir/unicode.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/formats/checkpoint.h"
#include "runtime/formats/gguf.h"
#include "runtime/formats/tensor_file.h"
#include "runtime/ranks.h"

namespace logos::cli {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBytesWorthABar = 32 << 20;

std::pair<std::string, std::string> split_at_equals(const std::string& word, const char* form) {
  const size_t equals = word.find('=');
  if (equals == 0 || equals == std::string::npos) {
    throw UsageError(fmt::format("expected {}, found '{}'", form, word));
  }
  return {word.substr(0, equals), word.substr(equals + 1)};
}

std::string lowercase_extension(const fs::path& path) {
  return frontend::lowercase(path.extension().string());
}

TensorsByName read_input(const std::string& word) {
  const auto exists = [](const std::string& path) {
    std::error_code unreachable;
    return fs::exists(path, unreachable);
  };
  const bool has_name = !exists(word) && exists(word.substr(word.find('=') + 1));
  if (lowercase_extension(word) != ".npy" && !has_name) return read_safetensors(word);
  const auto [name, file] = split_at_equals(word, "--input NAME=file.npy");
  return {{name, read_npy(file)}};
}

/// Ranks that may run on the same cores share them.
int threads_of(const Arguments& arguments) {
  if (arguments.threads != 0 || ranks().count_on_cores == 1) return arguments.threads;
  return std::max(1, physical_cores() / ranks().count_on_cores);
}

NamedOptions named_options(const Arguments& arguments) {
  return {.target = arguments.target,
          .arch = arguments.arch,
          .launch = arguments.launch,
          .cache_in = arguments.cache_in,
          .threads = threads_of(arguments),
          .simulate = arguments.simulate,
          .reverse_threads = arguments.reverse_threads,
          .kernel_cache = !arguments.no_kernel_cache,
          .fuse = !arguments.no_fuse,
          .disabled = arguments.disabled,
          .class_folders = {arguments.class_folders.begin(), arguments.class_folders.end()},
          .weights = arguments.weights,
          .activations = arguments.activations,
          .cache = arguments.cache,
          .fast = arguments.fast,
          .tuning = !arguments.no_tuning && arguments.command != "tune",
          .schedules = arguments.schedules,
          .on_note = note};
}

/// A command may make several compilers, which share one book so that it speaks only once.
std::optional<std::shared_ptr<ScheduleBook>> shared_book;

CompilerOptions options_with_book(const Arguments& arguments) {
  if (!arguments.schedules.empty() && arguments.target == "reference") {
    throw UsageError("--schedule needs a target with kernels, and the reference has none");
  }
  NamedOptions named = named_options(arguments);
  named.tuning = named.tuning && !shared_book;
  try {
    CompilerOptions options = compiler_options(named);
    if (!shared_book) shared_book = options.schedules;
    options.schedules = *shared_book;
    return options;
  } catch (const Error& error) {
    throw UsageError(error.message());
  }
}

Environment make_environment(const Arguments& arguments) {
  using unicode::canonical_name;
  Environment environment{.rank = ranks().index + 1, .ranks = ranks().count};
  for (const std::string& name : arguments.keep) environment.keep.push_back(canonical_name(name));
  if (!arguments.entry.empty()) environment.entry = canonical_name(arguments.entry);
  environment.settings = given_settings(arguments);
  for (const std::string& word : arguments.inputs) {
    for (auto& [name, tensor] : read_input(word)) {
      if (environment.inputs.emplace(canonical_name(name), std::move(tensor)).second) continue;
      throw Error(fmt::format("two inputs give a tensor called {}", name));
    }
  }
  // A command may go through a program more than once.
  environment.warn = [said = std::make_shared<std::set<std::string>>()](const Diagnostic& warning) {
    if (said->insert(render(warning)).second) warn(warning);
  };
  apply_numerics(numerics_of(named_options(arguments)), environment);
  return environment;
}

}  // namespace

const FusionClass& named_class(const Registry& registry, const std::string& id) {
  try {
    return find_class(registry, id);
  } catch (const Error& error) {
    throw UsageError(error.message());
  }
}

std::map<std::string, std::string> given_settings(const Arguments& arguments) {
  std::map<std::string, std::string> settings;
  for (const std::string& word : arguments.settings) {
    const auto [name, value] = split_at_equals(word, "--set NAME=VALUE");
    settings[unicode::canonical_name(name)] = value;
  }
  return settings;
}

Compiler make_compiler(const Arguments& arguments) {
  CompilerOptions options = options_with_book(arguments);
  if (!arguments.required.empty() && arguments.target == "reference") {
    throw UsageError("--require needs a target with kernels, and the reference has none");
  }

  const auto registry =
      std::make_shared<Registry>(load_registry(options.class_folders, stdlib_folder()));
  for (const std::string& id : arguments.disabled) named_class(*registry, id);
  for (const std::string& id : arguments.required) named_class(*registry, id);
  try {
    check_schedules(options, *registry);
  } catch (const Error& error) {
    throw UsageError(error.message());
  }
  Compiler compiler(std::move(options), registry);
  compiler.on_loading = progress_bar("Loading", kBytesWorthABar);
  return compiler;
}

void check_given_schedules() {
  if (!shared_book || !*shared_book) return;
  if (const std::optional<std::string> fault = (*shared_book)->unused()) throw UsageError(*fault);
}

LoadedProgram load_program(const Arguments& arguments) {
  if (const fs::path folder = model_files(arguments); !folder.empty()) {
    if (arguments.context != 0 || arguments.block != 0 || arguments.many_rows)
      throw UsageError("--context, --block and --many-rows are for a language model");
    // The reference is slow, so unless inputs are given it sees a small batch of short texts.
    ModelOptions options{arguments.program, make_environment(arguments)};
    const bool is_trial = arguments.command == "verify" && arguments.inputs.empty();
    if (is_trial) options.environment.settings.try_emplace("most_tokens", "16");
    options.environment.optional_settings.insert("most_tokens");
    const PassModel model(folder, options, is_trial ? 2 : 0);
    return {model.program(), model.environment(), model.shared_checkpoint()};
  }
  if (!arguments.program.empty() || arguments.context != 0 || arguments.block != 0 ||
      arguments.many_rows) {
    throw UsageError("--program, --context, --block and --many-rows are for a model, not a file");
  }
  LoadedProgram loaded{parse_file(arguments.subject, stdlib_folder()), make_environment(arguments)};
  const std::vector<std::string> entries = entries_of(*loaded.program);
  if (arguments.entry.empty() && !entries.empty() && entries.front() != "Main") {
    loaded.environment.entry = entries.front();
    note(fmt::format("there is no Main, so the entry is '{}'", entries.front()));
  }
  return loaded;
}

fs::path model_files(const Arguments& arguments) {
  const std::string extension = lowercase_extension(arguments.subject);
  const bool is_model =
      fs::is_directory(arguments.subject) || names_gguf(arguments.subject) ||
      extension == ".safetensors" ||
      (!fs::exists(arguments.subject) && extension != ".lg" && extension != ".md");
  // Commands ask several times, and the answer may take asking the hub.
  static const fs::path kFiles = is_model ? find_model(arguments.subject) : "";
  return kFiles;
}

bool names_model(const Arguments& arguments) {
  static const bool kIsLanguageModel = [&] {
    const fs::path folder = model_files(arguments);
    return !folder.empty() && !runs_in_one_pass(folder, {.program = arguments.program});
  }();
  return kIsLanguageModel;
}

ModelOptions model_options(const Arguments& arguments) {
  ModelOptions options{arguments.program, make_environment(arguments), arguments.context};
  if (arguments.block != 0) options.block = arguments.block;
  for (const char* name : kModelSettings) {
    if (!options.environment.settings.contains(name)) continue;
    throw UsageError(
        fmt::format("a model's {} cannot be given by --set; see --context and --block", name));
  }
  return options;
}

SamplingOptions given_sampling(const Arguments& arguments) {
  for (const std::optional<double>& number :
       {arguments.temperature, arguments.top_p, arguments.min_p, arguments.repetition_penalty}) {
    if (std::isnan(number.value_or(0))) throw UsageError("a sampling option is not a number");
  }
  return {arguments.temperature, arguments.top_k, arguments.top_p, arguments.min_p,
          arguments.repetition_penalty};
}

void suggest_fast(const Arguments& arguments, Model& model) {
  if (arguments.target == "cpu" && widens_block_weights(model.trace(ModelStep::OneRow).graph)) {
    note(
        "these weights are quantized, so --fast would be quicker; it rounds activations "
        "to int8 and the cache to f16");
  }
}

Trace trace_subject(const Arguments& arguments) {
  if (names_model(arguments)) {
    Model model(model_files(arguments), model_options(arguments));
    return model.trace(arguments.many_rows ? ModelStep::LastRow : ModelStep::OneRow);
  }
  const LoadedProgram loaded = load_program(arguments);
  return trace_program(*loaded.program, loaded.environment);
}

}  // namespace logos::cli
