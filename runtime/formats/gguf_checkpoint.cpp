#include "runtime/formats/gguf_checkpoint.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/formats.h"
#include "runtime/formats/gguf.h"
#include "runtime/formats/harmless_settings.h"
#include "runtime/formats/loaded_checkpoint.h"

namespace logos {
namespace {

using Names = std::map<std::string_view, std::string_view>;

/// From GGUF's modules to Hugging Face's, outside the layers and within one.
const Names kOuterModules{
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
};
const Names kLayerModules{
    {"attn_norm", "input_layernorm"},    {"ffn_norm", "post_attention_layernorm"},
    {"attn_q", "self_attn.q_proj"},      {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},      {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"}, {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_gate", "mlp.gate_proj"},       {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
};

/// From Hugging Face's settings to an architecture's keys.
const Names kKeys{
    {"hidden_size", "embedding_length"},
    {"intermediate_size", "feed_forward_length"},
    {"num_hidden_layers", "block_count"},
    {"max_position_embeddings", "context_length"},
    {"num_attention_heads", "attention.head_count"},
    {"num_key_value_heads", "attention.head_count_kv"},
    {"head_dim", "attention.key_length"},
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
    {"is_causal", "attention.causal"},
    {"rope_parameters.rope_theta", "rope.freq_base"},
    {"rope_parameters.original_max_position_embeddings", "rope.scaling.original_context_length"},
    {"rope_parameters.truncate", "rope.scaling.yarn_truncate"},
};

/// `name` is "MODULE.PART" or "blk.N.MODULE.PART", where the part is a weight or a bias.
std::string hugging_face_name(const std::string& name) {
  constexpr std::string_view kLayer = "blk.";
  const size_t last_dot = name.rfind('.');
  if (last_dot == std::string::npos) return name;
  const std::string_view path = std::string_view(name).substr(0, last_dot);
  const std::string part = name.substr(last_dot);
  if (kOuterModules.contains(path)) return fmt::format("{}{}", kOuterModules.at(path), part);

  const size_t dot = path.find('.', kLayer.size());
  const std::string_view module = path.substr(dot + 1);
  if (!path.starts_with(kLayer) || !kLayerModules.contains(module)) return name;
  return fmt::format("model.layers.{}.{}{}", path.substr(kLayer.size(), dot - kLayer.size()),
                     kLayerModules.at(module), part);
}

class GgufCheckpoint final : public LoadedCheckpoint {
 public:
  explicit GgufCheckpoint(const std::filesystem::path& path) : file_(path) {
    // First, since a later part of a split model has no architecture either.
    const TensorsByName tensors = file_.tensors();
    const auto architecture = file_.value_as<std::string>("general.architecture");
    if (!architecture) throw file_.error("has no general.architecture");
    architecture_ = *architecture;
    for (const auto& [name, tensor] : tensors) {
      if (weights_.emplace(hugging_face_name(name), tensor).second) continue;
      throw file_.error(fmt::format("has the tensor {:?} under two names", name));
    }
    if (architecture_ == "llama") unpair_rotated_rows();
  }

  std::optional<Setting> setting(const std::string& path) const override {
    constexpr std::string_view kOwn = "gguf.";
    if (path.starts_with(kOwn)) return own_key(path.substr(kOwn.size()));
    if (kKeys.contains(path)) {
      if (std::optional<Setting> stated = own_key(kKeys.at(path))) return stated;
    }
    if (std::optional<Setting> implied = implied_setting(path)) return implied;
    return file_.value(path);
  }

  std::vector<std::string> setting_names() const override {
    std::vector<std::string> names;
    for (std::string_view key : file_.keys()) {
      if (!key.starts_with(architecture_ + '.')) continue;
      key.remove_prefix(architecture_.size() + 1);
      if (is_harmless_in_gguf(key)) continue;
      const auto known = std::ranges::find(kKeys, key, &Names::value_type::second);
      if (known != kKeys.end()) {
        names.emplace_back(known->first);
      } else if (key == "rope.scaling.type") {
        names.emplace_back("rope_parameters.rope_type");
      } else if (key == "rope.scaling.factor" || key == "rope.scale_linear") {
        if (stretch() != 1) names.emplace_back("rope_parameters.factor");
      } else {
        names.push_back(fmt::format("gguf.{}", key));
      }
    }
    return names;
  }

 private:
  /// The outputs that RoPE turns together are half a head apart in Hugging Face's query and key
  /// weights, and llama.cpp's converter makes them neighbours.
  void unpair_rotated_rows() {
    for (auto& [name, tensor] : weights_) {
      const bool is_bias = name.ends_with(".q_proj.bias") || name.ends_with(".k_proj.bias");
      if (!is_bias && !name.ends_with(".q_proj.weight") && !name.ends_with(".k_proj.weight"))
        continue;
      const int64_t outputs = is_bias ? tensor.size() : tensor.rows();
      const std::optional<Setting> stated = setting("head_dim");
      const int64_t* head = stated ? std::get_if<int64_t>(&stated->value) : nullptr;
      if (head == nullptr || *head <= 0 || *head % 2 != 0 || outputs % *head != 0) {
        throw file_.error(fmt::format(
            "has {} outputs in {:?}, which its attention.key_length or head_count does not divide "
            "into heads of an even width",
            outputs, name));
      }
      const auto stored_row = [half = *head / 2](int64_t row) {
        const int64_t within = row % (2 * half);
        return row - within + 2 * (within % half) + within / half;
      };
      if (is_bias) {
        const Tensor items = block_format(tensor.dtype()) ? tensor.converted(DType::F32) : tensor;
        tensor = items.reshaped(outputs, 1).reordered(stored_row).settled().reshaped(1, outputs);
      } else {
        tensor = tensor.reordered(stored_row);
      }
    }
  }

  std::optional<Setting> own_key(std::string_view key) const {
    return file_.value(fmt::format("{}.{}", architecture_, key));
  }

  /// What GGUF says by the tensors that it holds, or by leaving a key out.
  std::optional<Setting> implied_setting(std::string_view path) const {
    const auto has = [&](const char* name) { return Setting{weights_.contains(name)}; };
    if (path == "gguf") return Setting{true};
    if (path == "model_type") return Setting{architecture_};
    if (path == "attention_bias") return has("model.layers.0.self_attn.q_proj.bias");
    if (path == "mlp_bias") return has("model.layers.0.mlp.up_proj.bias");
    if (path == "tie_word_embeddings") return Setting{!weights_.contains("lm_head.weight")};
    if (path == "num_key_value_heads") return setting("num_attention_heads");
    if (path == "head_dim") return width_of_a_head();
    if (path == "rope_parameters.rope_type") return Setting{rotation_kind()};
    if (path == "rope_parameters.factor") return Setting{stretch()};
    if (path != "vocab_size") return std::nullopt;
    const std::optional<Tensor> embedding = weight("model.embed_tokens.weight");
    return embedding ? std::optional(Setting{embedding->rows()}) : std::nullopt;
  }

  std::optional<Setting> width_of_a_head() const {
    const auto width = file_.value_as<int64_t>(architecture_ + ".embedding_length");
    const auto heads = file_.value_as<int64_t>(architecture_ + ".attention.head_count");
    return width && heads > 0 ? std::optional(Setting{*width / *heads}) : std::nullopt;
  }

  /// As in llama.cpp, the older key serves where the newer is absent, and 0 means no scaling.
  double stretch() const {
    for (const char* key : {"rope.scaling.factor", "rope.scale_linear"}) {
      const std::optional<Setting> stated = own_key(key);
      if (!stated) continue;
      const auto* factor = std::get_if<double>(&stated->value);
      if (factor == nullptr) throw file_.error(fmt::format("the key {} must hold a float", key));
      return *factor == 0 ? 1 : *factor;
    }
    return 1;
  }

  std::string rotation_kind() const {
    const auto kind = file_.value_as<std::string>(architecture_ + ".rope.scaling.type");
    if (!kind) return stretch() != 1 ? "linear" : "default";
    return kind == "none" ? "default" : *kind;
  }

  GgufFile file_;
  std::string architecture_;
};

}  // namespace

std::unique_ptr<Checkpoint> open_gguf_checkpoint(const std::filesystem::path& path) {
  return std::make_unique<GgufCheckpoint>(path);
}

}  // namespace logos
