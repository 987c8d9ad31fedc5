"""A tiny random model of each family, with settings that a GGUF file can record."""

import json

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
TIED = {"tie_word_embeddings": True}

# A name is a model_type, and what follows a hyphen tells two of one type apart.
CONFIGS = {
    "llama": SIZES
    | rotation("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED)
    | {"attention_bias": True, "mlp_bias": True, "head_dim": 32},
    "qwen3": SIZES | TIED | rotation("yarn", **STRETCHED) | {"head_dim": 32},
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
}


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
