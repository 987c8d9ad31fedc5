#include "runtime/formats/generation_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "runtime/formats/folder_checkpoint.h"
#include "runtime/formats/gguf.h"
#include "runtime/system/files.h"
#include "runtime/system/json.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

/// transformers' own defaults. Its older versions wrote the second into every file.
constexpr double kLibraryTopK = 50;
constexpr double kLibraryMaxLength = 20;

/// Those that are honoured, and those that matter only beside a key that is refused.
constexpr auto kAcceptedKeys = std::to_array<std::string_view>(
    {"do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "max_new_tokens",
     "max_length", "early_stopping", "length_penalty", "diversity_penalty", "num_beam_groups",
     "remove_invalid_values"});

struct Unsupported {
  std::string_view key;
  double neutral = kNoNumber;  ///< The value that does nothing, if there is one.
  bool needs_sampling = false;
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"num_beams", 1},
    {"num_return_sequences", 1},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"guidance_scale", 1},
    {"penalty_alpha", 0},
    {"token_healing", 0},
    {"bad_words_ids"},
    {"suppress_tokens"},
    {"begin_suppress_tokens"},
    {"sequence_bias"},
    {"forced_bos_token_id"},
    {"forced_eos_token_id"},
    {"force_words_ids"},
    {"constraints"},
    {"exponential_decay_length_penalty"},
    {"stop_strings"},
    {"max_time"},
    {"dola_layers"},
    {"watermarking_config"},
    {"typical_p", 1, true},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"top_h", kNoNumber, true},
    {"general.sampling.mirostat", 0, true},
    {"general.sampling.xtc_probability", 0, true},
});

/// transformers' names for the keys under general.sampling.
constexpr auto kGgufNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"temperature", "temp"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"repetition_penalty", "penalty_repeat"},
    {"penalty_last_n", "penalty_last_n"},
    {"general.sampling.mirostat", "mirostat"},
    {"general.sampling.xtc_probability", "xtc_probability"},
});

double number_in(const Json& json) {
  if (json.is_boolean()) return json.get<bool>() ? 1 : 0;
  return json.is_number() ? json.get<double>() : kNoNumber;
}

double number_in(const Setting& setting) {
  if (const auto* whole = std::get_if<int64_t>(&setting.value)) return static_cast<double>(*whole);
  const auto* real = std::get_if<double>(&setting.value);
  return real != nullptr ? *real : kNoNumber;
}

bool is_flag(double x) { return x == 0 || x == 1; }
bool is_count(double x) { return x >= 0 && x <= 0x1p30 && x == std::trunc(x); }
bool is_size(double x) { return x >= 0 && std::isfinite(x); }
bool is_positive(double x) { return x > 0 && std::isfinite(x); }
bool is_fraction(double x) { return x >= 0 && x <= 1; }
bool is_share(double x) { return x > 0 && x <= 1; }

}  // namespace

bool is_generation_key(std::string_view key) {
  return std::ranges::count(kAcceptedKeys, key) != 0 ||
         std::ranges::count(kUnsupported, key, &Unsupported::key) != 0;
}

GenerationConfig::GenerationConfig(const fs::path& model) : file_(model) {
  if (names_gguf(model)) {
    read_gguf();
  } else {
    read_folder(model);
  }
}

void GenerationConfig::read_folder(const fs::path& folder) {
  file_ =
      folder / (fs::exists(folder / kGenerationConfigFile) ? kGenerationConfigFile : kConfigFile);
  const Json settings = read_settings(file_);
  for (const Json* object : {&settings, &member(settings, "text_config")}) {
    if (!object->is_object()) continue;
    for (const auto& [key, value] : object->items()) {
      // A null is empty too.
      if (is_generation_key(key) && !value.empty()) entries_.insert({key, {key, number_in(value)}});
    }
  }
  if (number("do_sample", 0, is_flag) != 0) entries_.insert({"top_k", {"top_k", kLibraryTopK}});
}

void GenerationConfig::read_gguf() {
  const GgufFile file(file_);
  for (const auto& [name, own_name] : kGgufNames) {
    const std::string key = fmt::format("general.sampling.{}", own_name);
    if (const auto value = file.value(key)) entries_[std::string(name)] = {key, number_in(*value)};
  }
  // In llama.cpp a top k below 1 is none, and there is no switch but the temperature.
  if (entries_.contains("top_k") && entries_["top_k"].number < 0) entries_.erase("top_k");
  const auto has = [&](const char* name) { return entries_.contains(name); };
  if (has("temperature") || has("top_k") || has("top_p") || has("min_p")) {
    entries_["do_sample"] = {"", 1};
  }
}

Error GenerationConfig::refusal(std::string_view fault) const {
  return file_error(file_,
                    fmt::format("{}\nhelp: --ignore-generation-config, or in Python "
                                "ignore_generation_config=True, leaves only your own options",
                                fault));
}

double GenerationConfig::number(std::string_view name, double otherwise,
                                bool (*is_valid)(double)) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return otherwise;
  if (is_valid(found->second.number)) return found->second.number;
  throw refusal(fmt::format("{} has a value that logosc cannot use", found->second.key));
}

op::Sample GenerationConfig::sampling(const SamplingOptions& given) const {
  const bool samples = number("do_sample", 0, is_flag) != 0 || given.top_k.value_or(0) != 0 ||
                       given.top_p.value_or(1) != 1 || given.min_p.value_or(0) != 0;
  // A key that an option replaces is not even checked.
  op::Sample result{.temperature = given.temperature.value_or(0)};
  if (!given.temperature && samples) result.temperature = number("temperature", 1, is_size);
  result.penalty = given.repetition_penalty ? *given.repetition_penalty
                                            : number("repetition_penalty", 1, is_positive);
  if (!given.repetition_penalty && result.penalty != 1) {
    number("penalty_last_n", -1, [](double last) { return last == -1; });  // All the text.
  }
  if (result.temperature != 0) {
    result.top_k = given.top_k ? *given.top_k : std::llround(number("top_k", 0, is_count));
    result.top_p = given.top_p ? *given.top_p : number("top_p", 1, is_share);
    result.min_p = given.min_p ? *given.min_p : number("min_p", 0, is_fraction);
  }
  for (const Unsupported& each : kUnsupported) {
    const auto found = entries_.find(each.key);
    if (found == entries_.end() || found->second.number == each.neutral) continue;
    if (each.needs_sampling && result.temperature == 0) continue;
    throw refusal(fmt::format("{} is not supported", each.key));
  }
  return result;
}

int64_t GenerationConfig::max_tokens(int64_t prompt_length) const {
  if (entries_.contains("max_new_tokens"))
    return std::llround(number("max_new_tokens", 0, is_count));
  const double length = number("max_length", kLibraryMaxLength, is_count);
  if (length == kLibraryMaxLength) return kDefaultMaxTokens;
  if (std::llround(length) > prompt_length) return std::llround(length) - prompt_length;
  throw refusal(fmt::format("max_length is {}, which leaves no room after a prompt of {} tokens",
                            length, prompt_length));
}

}  // namespace logos
