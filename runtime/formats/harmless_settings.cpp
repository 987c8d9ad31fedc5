#include "runtime/formats/harmless_settings.h"

#include <algorithm>
#include <array>

#include "runtime/formats/generation_config.h"

namespace logos {
namespace {

// clang-format off
constexpr auto kConfigKeys = std::to_array<std::string_view>({
    // Where the model came from, and what it is for.
    "model_type", "architectures", "auto_map", "name_or_path", "transformers_version",
    "transformers.js_config", "tokenizer_class", "processor_class", "task_specific_params",
    "finetuning_task", "prefix", "id2label", "label2id", "num_labels", "problem_type",
    // What the weights' names, shapes and types say again.
    "vocab_size", "hidden_size", "intermediate_size", "head_dim", "attention_bias", "mlp_bias",
    "tie_word_embeddings", "dtype", "torch_dtype", "is_decoder", "is_encoder_decoder",
    "tie_encoder_decoder",
    // The default context.
    "max_position_embeddings", "max_sequence_length", "max_seq_len", "model_max_length",
    // Training.
    "initializer_range", "init_method", "gradient_checkpointing", "pretraining_tp",
    "router_aux_loss_coef", "aux_loss_alpha", "seq_aux", "tf_legacy_loss",
    // How another engine runs it, and what that returns.
    "use_cache", "cache_implementation", "attn_implementation", "experts_implementation",
    "chunk_size_feed_forward", "ep_size", "torchscript", "use_bfloat16", "return_dict",
    "return_dict_in_generate", "output_attentions", "output_hidden_states", "output_past",
    "output_router_logits", "output_scores",
});
// clang-format on

/// Private keys, and the marks of tools for fine-tuning.
constexpr auto kConfigStarts = std::to_array<std::string_view>({"_", "unsloth_", "use_flash_att"});

/// The ids of special tokens, and dropout, which is for training.
constexpr auto kConfigEnds = std::to_array<std::string_view>(
    {"_token_id", "_token_index", "dropout", "_dropout_prob", "_pdrop"});

/// The shapes say these again, or llama.cpp's logits for a decoder do not depend on them.
constexpr auto kGgufKeys = std::to_array<std::string_view>(
    {"vocab_size", "embedding_length", "feed_forward_length", "attention.key_length",
     "attention.value_length", "expert_count", "expert_used_count", "context_length",
     "tensor_data_layout", "pooling_type", "rope.scaling.finetuned"});

}  // namespace

bool is_harmless_in_config(std::string_view key) {
  const auto starts_key = [&](std::string_view start) { return key.starts_with(start); };
  const auto ends_key = [&](std::string_view end) { return key.ends_with(end); };
  return std::ranges::count(kConfigKeys, key) != 0 || is_generation_key(key) ||
         std::ranges::any_of(kConfigStarts, starts_key) ||
         std::ranges::any_of(kConfigEnds, ends_key);
}

bool is_harmless_in_gguf(std::string_view key) { return std::ranges::count(kGgufKeys, key) != 0; }

}  // namespace logos
