// What the files beside tokenizer.json change in it, when transformers loads a tokenizer.
#pragma once

#include <filesystem>

#include "runtime/system/json.h"

namespace logos {

/// Edits `tokenizer`, the contents of the folder's tokenizer.json, as tokenizer_config.json and the
/// older special_tokens_map.json and added_tokens.json say.
void apply_tokenizer_config(const std::filesystem::path& folder, Json& tokenizer);

/// What tokenizer.json would hold, for an older BERT that has only vocab.txt: a token on each line.
Json bert_tokenizer_of(const std::filesystem::path& vocabulary);

}  // namespace logos
