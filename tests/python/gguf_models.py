"""A tiny random model of each family, with settings that a GGUF file can record."""

import json
from pathlib import Path

import torch
from test_models import STRETCHED, VOCABULARY, randomize, rotation
from transformers import AutoConfig, AutoModelForCausalLM

# Every matrix has whole blocks of 32 along either axis.
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 0.01,
}
PLAIN = rotation("default")
YARN = rotation("yarn", beta_fast=2.0, beta_slow=0.5, **STRETCHED)
EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 3}
QWEN_EXPERTS = EXPERTS | {"num_experts": 7, "norm_topk_prob": True}
GEMMA = SIZES | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 5}
ROUTING = EXPERTS | {
    "n_routed_experts": 12,
    "n_shared_experts": 2,
    "first_k_dense_replace": 1,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.7,
}
DEEPSEEK = SIZES | ROUTING | rotation("yarn", mscale=0.7, mscale_all_dim=0.7, **STRETCHED)
DEEPSEEK |= {"num_attention_heads": 3, "num_key_value_heads": 3, "q_lora_rank": 32}
DEEPSEEK |= {"kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 6, "v_head_dim": 96}
DELTA = SIZES | rotation("default", partial_rotary_factor=0.375) | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_conv_kernel_dim": 3,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 16,
}  # fmt: skip
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 4.0,
}
LOCAL_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 32}
NO_EXPERTS = {"num_local_experts": 0, "num_experts_per_tok": 0}
GRANITE4 = SIZES | MULTIPLIERS | {"shared_intermediate_size": 64, "mamba_chunk_size": 8}
GRANITE4 |= {"mamba_n_heads": 12, "mamba_d_state": 11, "mamba_d_conv": 3}
ATTENTION_ALONE = PLAIN | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"}
UNNORMED = {key: value for key, value in SIZES.items() if key != "rms_norm_eps"}
UNGROUPED = {key: value for key, value in UNNORMED.items() if key != "num_key_value_heads"}
NEMOTRON = UNNORMED | {"num_hidden_layers": 3, "head_dim": 32, "layer_norm_epsilon": 0.01}
NEMOTRON |= {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 11, "n_groups": 2}
NEMOTRON |= {"chunk_size": 8}
TIED = {"tie_word_embeddings": True}

# A name is a model_type, and what follows a hyphen tells two of one type apart.
CONFIGS = {
    "llama": SIZES
    | rotation("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED)
    | {"attention_bias": True, "mlp_bias": True, "head_dim": 32},
    "qwen3": SIZES | TIED | YARN | {"head_dim": 32},
    "llama-yarn": SIZES | {"rope_parameters": YARN["rope_parameters"] | {"attention_factor": 0.8}},
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 96, "n_layer": 2, "n_head": 3, "n_inner": 64}
    | {"n_positions": 48, "n_ctx": 48, "layer_norm_epsilon": 0.01},
    "granite": SIZES | MULTIPLIERS | YARN | {"attention_bias": True},
    "qwen3_moe": SIZES | QWEN_EXPERTS | YARN | {"head_dim": 32},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA
    | {"num_hidden_layers": 6, "final_logit_softcapping": 3.0}
    | {
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 40.0},
            "full_attention": {"rope_type": "linear", "rope_theta": 300.0, "factor": 8.0},
        }
    },
    "deepseek_v2": DEEPSEEK | {"q_lora_rank": None, "topk_method": "group_limited_greedy"},
    "deepseek_v3": DEEPSEEK | {"scoring_func": "sigmoid"},
    "deepseek_v32": DEEPSEEK
    | {"scoring_func": "sigmoid", "norm_topk_prob": False, "num_nextn_predict_layers": 0}
    | {"index_n_heads": 23, "index_head_dim": 10, "index_topk": 7},
    "qwen3_next": DELTA | QWEN_EXPERTS | {"shared_expert_intermediate_size": 64},
    "qwen3_5_text": DELTA | TIED,
    "mamba2": {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2}
    | {"num_heads": 4, "head_dim": 16, "state_size": 11, "n_groups": 1, "conv_kernel": 3}
    | {"use_bias": True, "layer_norm_epsilon": 0.01, "chunk_size": 8},
    "qwen2": SIZES | TIED | YARN,
    "mistral": SIZES | PLAIN | {"sliding_window": None, "head_dim": 32},
    "mixtral": SIZES | PLAIN | LOCAL_EXPERTS,
    "phi3": SIZES | PLAIN | {"sliding_window": 5},
    "phi3-long": SIZES
    | rotation("longrope", short_factor=[1, 1.2, 1.7], long_factor=[1.1, 3.5, 9])
    | {"partial_rotary_factor": 0.375, "original_max_position_embeddings": 16},
    "gpt_oss": SIZES
    | LOCAL_EXPERTS
    | rotation("yarn", truncate=False, beta_fast=2.0, **STRETCHED)
    | {"head_dim": 32, "sliding_window": 5},
    "smollm3": SIZES | PLAIN | {"no_rope_layers": [0, 1]},
    "olmo2": SIZES | YARN,
    "olmo3": SIZES
    | {"sliding_window": 5, "layer_types": ["full_attention", "sliding_attention"]}
    | {
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 40.0},
            "full_attention": YARN["rope_parameters"] | {"attention_factor": 1.3},
        }
    },
    "glm4": SIZES | rotation("default", partial_rotary_factor=0.25) | {"head_dim": 32},
    "glm4_moe": SIZES
    | ROUTING
    | rotation("default", partial_rotary_factor=0.5)
    | {"head_dim": 32, "use_qk_norm": True, "attention_bias": True},
    "lfm2": UNNORMED
    | PLAIN
    | {"layer_types": ["conv", "full_attention"], "conv_L_cache": 4, "norm_eps": 0.01}
    | {"block_multiple_of": 32, "block_ffn_dim_multiplier": 1.3},
    "granitemoe": SIZES | MULTIPLIERS | LOCAL_EXPERTS | PLAIN,
    "granitemoehybrid": GRANITE4 | LOCAL_EXPERTS | {"layer_types": ["mamba", "attention"]},
    "granitemoehybrid-dense": GRANITE4 | NO_EXPERTS | {"layer_types": ["attention", "mamba"]},
    "granitemoehybrid-attention": GRANITE4 | NO_EXPERTS | ATTENTION_ALONE,
    "granitemoehybrid-experts": GRANITE4 | LOCAL_EXPERTS | ATTENTION_ALONE,
    "nemotron_h": NEMOTRON | {"layers_block_type": ["mamba", "attention", "mlp"]},
    "nemotron_h-experts": NEMOTRON
    | EXPERTS
    | {"layers_block_type": ["moe", "mamba", "attention"], "moe_latent_size": 64}
    | {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.7}
    | {"moe_shared_expert_intermediate_size": 64},
    "llama4_text": SIZES
    | LOCAL_EXPERTS
    | rotation("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED)
    | {"head_dim": 32, "intermediate_size_mlp": 64, "interleave_moe_layer_step": 2}
    | {"no_rope_layers": [0, 1]},
    "gpt_neox": UNGROUPED | {"rotary_pct": 0.375, "layer_norm_eps": 0.01},
    "gpt_neox-in_turn": UNGROUPED | {"rotary_pct": 1.0, "use_parallel_residual": False},
    "falcon": UNGROUPED | {"num_kv_heads": 1, "layer_norm_epsilon": 0.01},
    "falcon-two_norms": UNGROUPED | {"num_kv_heads": 2, "new_decoder_architecture": True},
    "qwen3_5_moe_text": DELTA | QWEN_EXPERTS | {"shared_expert_intermediate_size": 64},
}
# The converter has options that join the attention's projections, and the experts'.
CONFIGS |= {f"{name}-joined": CONFIGS[name] for name in ["llama", "qwen3_next"]}


def tiny_model(name):
    """Its matrices hold 0 and ±127/1024, which Q8_0 stores exactly along any axis."""
    torch.manual_seed(0)
    ids = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    settings = json.loads(json.dumps(CONFIGS[name] | ids))  # transformers changes what it is given.
    config = AutoConfig.for_model(name.split("-")[0], **settings)
    model = AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    randomize(model)
    for weight in model.parameters():
        if weight.dim() >= 2:
            weight.data = torch.randint(-1, 2, weight.shape) * (127 / 1024)
    return model.eval()


def save(name, model, folder):
    """Writes config.json as published models have it, where the converter needs that."""
    model.save_pretrained(folder)
    file = Path(folder) / "config.json"
    config = json.loads(file.read_text())
    config |= {key: CONFIGS[name][key] for key in ["rotary_pct"] if key in CONFIGS[name]}
    if config["model_type"] == "granitemoehybrid":
        config["layer_types"] = CONFIGS[name]["layer_types"]
    file.write_text(json.dumps(config))
