// The tokenizer in a GGUF file's metadata.
#pragma once

#include "runtime/formats/gguf.h"
#include "runtime/text/tokenizer_rules.h"

namespace logos {

/// Anything but SentencePiece BPE, or byte-level BPE in a known style, is refused by name.
TokenizerRules read_gguf_tokenizer(const GgufFile& file);

/// The end tokens that the file names, and the control tokens that always end a text.
std::vector<int64_t> gguf_end_tokens(const GgufFile& file);

}  // namespace logos
