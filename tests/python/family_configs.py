"""Tiny configurations of the model families, with sizes that no tile divides."""

from test_models import DECODER, STRETCHED, VOCABULARY, WINDOWS, rotation

SIZES = DECODER | {"vocab_size": VOCABULARY, "eos_token_id": None}
EXPERTS = {"moe_intermediate_size": 19, "num_experts_per_tok": 3}
GRANITE = SIZES | {
    "model_type": "granite",
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 4.0,
}
QWEN3_MOE = SIZES | EXPERTS | {"model_type": "qwen3_moe", "num_experts": 7}
GEMMA = SIZES | {"head_dim": 14, "sliding_window": 5, "query_pre_attn_scalar": 11}
GEMMA2 = GEMMA | {"model_type": "gemma2"}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 2}
LATENT = {
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 21,
    "kv_lora_rank": 22,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 6,
    "v_head_dim": 13,
}
DEEPSEEK = SIZES | EXPERTS | LATENT | {"n_routed_experts": 12, "first_k_dense_replace": 1}
GROUPS = {"n_group": 4, "topk_group": 2}
V2 = DEEPSEEK | {"model_type": "deepseek_v2"}
V3 = DEEPSEEK | GROUPS | {"model_type": "deepseek_v3"}
# With few heads, the indexer's scores would tie at 0, and torch breaks ties in no stated way.
V32 = V3 | {"model_type": "deepseek_v32", "index_n_heads": 23, "index_head_dim": 10}
YARN = rotation("yarn", mscale=0.9, mscale_all_dim=0.7, **STRETCHED)
DELTA = SIZES | {
    "head_dim": 24,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 14,
}
NEXT = DELTA | EXPERTS | {"model_type": "qwen3_next", "num_experts": 7}
QWEN3_5 = DELTA | {"model_type": "qwen3_5_text"}
MAMBA2 = {
    "model_type": "mamba2",
    "vocab_size": VOCABULARY,
    "hidden_size": 21,
    "num_hidden_layers": 2,
    "num_heads": 6,
    "head_dim": 7,
    "state_size": 11,
    "n_groups": 2,
    "chunk_size": 8,
    "eos_token_id": None,
}
OTHERWISE = {"attention_bias": True, "rms_norm_eps": 0.01, "tie_word_embeddings": True}
TOWER = {"hidden_size": 8, "intermediate_size": 8}

# A name with "joined" is saved with its experts in two tensors, and not one by one.
CONFIGS = {
    "granite": GRANITE,
    "granite_otherwise_bf16": GRANITE | OTHERWISE | YARN | {"mlp_bias": True, "head_dim": 14},
    "qwen3_moe": QWEN3_MOE | {"norm_topk_prob": True, "mlp_only_layers": [1]},
    "qwen3_moe_otherwise_joined_bf16": QWEN3_MOE
    | OTHERWISE
    | {"decoder_sparse_step": 2, "use_sliding_window": True, "sliding_window": 5, "head_dim": 14},
    "gemma2": GEMMA2 | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma2_otherwise_bf16": GEMMA2
    | OTHERWISE
    | {"attn_logit_softcapping": None, "final_logit_softcapping": None}
    | {"layer_types": ["full_attention", "sliding_attention"], "hidden_activation": "relu"},
    "gemma3_text": GEMMA3,
    "gemma3_text_otherwise_bf16": GEMMA3
    | OTHERWISE
    | {"final_logit_softcapping": 3.0, "tie_word_embeddings": False}
    | {
        "rope_parameters": {
            "sliding_attention": {"rope_type": "linear", "rope_theta": 40.0, "factor": 2.0},
            "full_attention": YARN["rope_parameters"],
        }
    },
    "gemma3": {
        "model_type": "gemma3",
        "text_config": GEMMA3,
        "vision_config": TOWER | {"num_hidden_layers": 1, "num_attention_heads": 1},
    },
    "deepseek_v2": V2 | YARN | {"q_lora_rank": None},
    "deepseek_v2_otherwise_bf16": V2
    | OTHERWISE
    | GROUPS
    | {"topk_method": "group_limited_greedy", "routed_scaling_factor": 1.7, "mlp_bias": True},
    "deepseek_v3": V3 | YARN,
    "deepseek_v3_otherwise_joined_bf16": V3
    | OTHERWISE
    | {"rope_interleave": False, "norm_topk_prob": False, "n_shared_experts": 0},
    "deepseek_v32": V32 | YARN | {"index_topk": 7},
    "deepseek_v32_otherwise_bf16": V32 | OTHERWISE | {"mlp_layer_types": ["sparse", "dense"]},
    "qwen3_next": NEXT | {"shared_expert_intermediate_size": 23},
    "qwen3_next_otherwise_joined_bf16": NEXT
    | OTHERWISE
    | rotation("yarn", partial_rotary_factor=0.5, **STRETCHED)
    | {"layer_types": ["full_attention", "linear_attention"], "linear_conv_kernel_dim": 3}
    | {"norm_topk_prob": False, "mlp_only_layers": [0], "shared_expert_intermediate_size": 9},
    "qwen3_5_text": QWEN3_5,
    "qwen3_5": {
        "model_type": "qwen3_5",
        "tie_word_embeddings": True,
        "text_config": QWEN3_5 | OTHERWISE | {"linear_num_value_heads": 2, "hidden_act": "gelu"},
        "vision_config": TOWER | {"depth": 1, "num_heads": 1, "out_hidden_size": 60},
    },
    "mamba2": MAMBA2,
    "mamba2_otherwise_bf16": MAMBA2
    | {"use_bias": True, "use_conv_bias": False, "conv_kernel": 3, "n_groups": 1}
    | {"time_step_limit": [0.3, 0.9], "layer_norm_epsilon": 0.01, "tie_word_embeddings": True},
}

# The families that are built wholly from the parts of those above.
SMALL = SIZES | {"bos_token_id": None, "pad_token_id": None}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"]}
UNBIASED = OTHERWISE | {"attention_bias": False}
QWEN2, MISTRAL, PHI3, SMOLLM3, OLMO2 = (
    SMALL | {"model_type": kind} for kind in ("qwen2", "mistral", "phi3", "smollm3", "olmo2")
)
OLMO3 = SMALL | {"model_type": "olmo3", "sliding_window": 5}
LOCAL = {"num_local_experts": 5, "num_experts_per_tok": 2, "intermediate_size": 19}
MIXTRAL = SMALL | LOCAL | {"model_type": "mixtral"}
GPT_OSS = SMALL | LOCAL | {"model_type": "gpt_oss", "head_dim": 14, "sliding_window": 5}
GLM4 = SMALL | {"model_type": "glm4", "head_dim": 12}
GLM4_MOE = GLM4 | EXPERTS | {"model_type": "glm4_moe", "n_routed_experts": 12}
LFM2 = SMALL | {"model_type": "lfm2", "block_multiple_of": 7, "full_attn_idxs": [1]}
GRANITE4 = GRANITE | SMALL | LOCAL | {"model_type": "granitemoehybrid"}
GRANITE4 |= {"mamba_n_heads": 8, "mamba_d_state": 11, "mamba_chunk_size": 8}
GRANITE4 |= {"shared_intermediate_size": 23, "layer_types": ["mamba", "attention"]}
NEMOTRON = SMALL | EXPERTS | {"model_type": "nemotron_h", "head_dim": 14, "n_groups": 2}
NEMOTRON |= {"mamba_num_heads": 6, "mamba_head_dim": 7, "ssm_state_size": 11, "chunk_size": 8}
NEMOTRON |= {"moe_shared_expert_intermediate_size": 23, "num_hidden_layers": 4}
LLAMA4 = SMALL | LOCAL | {"model_type": "llama4_text", "head_dim": 14, "intermediate_size_mlp": 37}
LLAMA4 |= {"attention_chunk_size": 7, "no_rope_layer_interval": 2, "floor_scale": 5}
UNGROUPED = {key: value for key, value in SMALL.items() if key != "num_key_value_heads"}
NEOX = UNGROUPED | {"model_type": "gpt_neox", "num_attention_heads": 3}
FALCON = UNGROUPED | {"model_type": "falcon"}
FALCON_40B = FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2}
QWEN3_5_MOE = NEXT | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 23}
FACTORS = {"short_factor": [1, 1.2, 1.7], "long_factor": [1.1, 3.5, 9]}
PARTLY_LONG = {"partial_rotary_factor": 0.6, "original_max_position_embeddings": 16}

KIN = {
    "qwen2": QWEN2,
    "qwen2_otherwise_bf16": QWEN2 | UNBIASED | WINDOWS | YARN | {"max_window_layers": 1},
    "mistral": MISTRAL | {"sliding_window": 5},
    "mistral_otherwise_bf16": MISTRAL | UNBIASED | {"sliding_window": None, "head_dim": 14},
    "mistral_listed": MISTRAL | SLIDING | {"sliding_window": 5, "head_dim": 14},
    "mixtral": MIXTRAL,
    "mixtral_otherwise_joined_bf16": MIXTRAL | UNBIASED | {"sliding_window": 5, "head_dim": 14},
    "phi3": PHI3 | {"sliding_window": 5},
    "phi3_otherwise_bf16": PHI3 | UNBIASED | PARTLY_LONG | rotation("longrope", **FACTORS),
    "gpt_oss": GPT_OSS,
    "gpt_oss_otherwise_bf16": GPT_OSS
    | UNBIASED
    | rotation("default")
    | {"layer_types": ["full_attention", "sliding_attention"], "intermediate_size": 60},
    "smollm3": SMOLLM3 | {"no_rope_layer_interval": 2},
    "smollm3_otherwise_bf16": SMOLLM3
    | OTHERWISE
    | WINDOWS
    | {"no_rope_layers": [0, 1], "mlp_bias": True, "tie_word_embeddings": False},
    "olmo2": OLMO2,
    "olmo2_otherwise_bf16": OLMO2 | OTHERWISE | YARN | {"head_dim": 14},
    "olmo3": OLMO3 | {"num_hidden_layers": 4},
    "olmo3_otherwise_bf16": OLMO3
    | OTHERWISE
    | SLIDING
    | {"rope_parameters": CONFIGS["gemma3_text_otherwise_bf16"]["rope_parameters"]},
    "glm4": GLM4,
    "glm4_otherwise_bf16": GLM4
    | UNBIASED
    | rotation("yarn", partial_rotary_factor=1.0, **STRETCHED),
    "glm4_moe": GLM4_MOE | {"attention_bias": True},
    "glm4_moe_otherwise_joined_bf16": GLM4_MOE
    | UNBIASED
    | GROUPS
    | {"use_qk_norm": True, "first_k_dense_replace": 0, "n_shared_experts": 2}
    | {"norm_topk_prob": False, "routed_scaling_factor": 1.7},
    "lfm2": LFM2 | {"block_ffn_dim_multiplier": 1.3},
    "lfm2_otherwise_bf16": LFM2
    | {"layer_types": ["full_attention", "conv"], "conv_bias": True, "conv_L_cache": 4}
    | {"block_auto_adjust_ff_dim": False, "norm_eps": 0.01, "tie_word_embeddings": False},
    "granitemoe": GRANITE | SMALL | LOCAL | {"model_type": "granitemoe"},
    "granitemoehybrid": GRANITE4,
    "granitemoehybrid_otherwise_joined_bf16": GRANITE4
    | OTHERWISE
    | {"position_embedding_type": "rope", "mamba_n_groups": 2, "mamba_d_conv": 3}
    | {"mamba_conv_bias": False, "mamba_proj_bias": True, "time_step_limit": [0.3, 0.9]},
    "granitemoehybrid_dense": GRANITE4
    | {"num_local_experts": 0, "num_experts_per_tok": 0, "position_embedding_type": "rope"}
    | {"layer_types": ["attention", "attention"]},
    "nemotron_h": NEMOTRON,
    "nemotron_h_otherwise_joined_bf16": NEMOTRON
    | {"layers_block_type": ["attention", "mlp", "mamba", "moe"], "moe_latent_size": 17}
    | {"mlp_bias": True, "use_bias": True, "use_conv_bias": False, "conv_kernel": 3}
    | {"mlp_hidden_act": "gelu", "mamba_hidden_act": "relu", "time_step_min": 0.5}
    | {"n_group": 2, "routed_scaling_factor": 1.7, "layer_norm_epsilon": 0.01},
    "llama4_text": LLAMA4 | {"num_experts_per_tok": 1},
    "llama4_text_otherwise_bf16": LLAMA4
    | OTHERWISE
    | YARN
    | {"no_rope_layers": [0, 1], "interleave_moe_layer_step": 2, "attn_scale": 0.7},
    "llama4": {
        "model_type": "llama4",
        "text_config": LLAMA4
        | {"use_qk_norm": False, "attn_temperature_tuning": False, "moe_layers": [0]}
        | {"layer_types": ["full_attention", "chunked_attention"]},
        "vision_config": TOWER
        | {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
        | {"vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8},
    },
    "gpt_neox": NEOX | {"rotary_pct": 0.4},
    "gpt_neox_otherwise_bf16": NEOX
    | rotation("linear", factor=2.0, partial_rotary_factor=1.0)
    | {"use_parallel_residual": False, "attention_bias": False, "hidden_act": "gelu_fast"}
    | {"layer_norm_eps": 0.01, "tie_word_embeddings": True},
    "falcon": FALCON,
    "falcon_two_norms_bf16": FALCON_40B
    | {"bias": True, "ffn_hidden_size": 83, "activation": "relu", "tie_word_embeddings": False},
    "falcon_one_norm": FALCON_40B | {"num_ln_in_parallel_attn": 1, "layer_norm_epsilon": 0.01},
    "falcon_alibi": FALCON
    | {"alibi": True, "multi_query": False, "parallel_attn": False, "bias": True}
    | {"hidden_size": 72, "num_attention_heads": 12},
    "qwen3_5_moe_text": QWEN3_5_MOE,
    "qwen3_5_moe": CONFIGS["qwen3_5"]
    | {"model_type": "qwen3_5_moe", "text_config": QWEN3_5_MOE | OTHERWISE},
}
CONFIGS |= KIN

# Each replaces config.json by the family's entry above and these keys, which published models have.
OLDER_YARN = {"type": "yarn", "mscale": 0.7, "mscale_all_dim": 0.7} | STRETCHED
OLDER = {
    "granite": {"rope_theta": 50.0, "rope_scaling": None},
    "qwen3_moe": {"rope_theta": 50.0, "sliding_window": None, "use_sliding_window": True},
    "gemma2": {"hidden_act": "silu"},
    "gemma3_text": {
        "rope_theta": 900.0,
        "rope_local_base_freq": 50.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "deepseek_v2": {"rope_theta": 50, "rope_scaling": OLDER_YARN, "norm_topk_prob": True},
    "deepseek_v3": {"rope_scaling": OLDER_YARN},
    "deepseek_v32": {},
    "qwen3_next": {"rope_theta": 50.0, "partial_rotary_factor": 0.75},
    "qwen3_5_text": {},
}
OLDER_KIN = {
    "qwen2": {"rope_theta": 1e6, "use_mrope": False, "max_window_layers": 1, "sliding_window": 5},
    "mistral": {"rope_theta": 50.0},
    "mixtral": {"router_jitter_noise": 0.0, "sliding_window": None},
    "phi3": PARTLY_LONG
    | {"rope_scaling": {"type": "longrope"} | FACTORS, "attention_bias": False, "resid_pdrop": 0.0}
    | {"full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False},
    "gpt_oss": {"experts_per_token": 2, "initial_context_length": 4096, "swiglu_limit": 7.0}
    | {"rope_theta": 150, "rope_scaling": {"rope_type": "yarn", "truncate": False} | STRETCHED},
    "smollm3": {"max_window_layers": 28, "rope_scaling": None, "pretraining_tp": 2},
    "olmo2": {"rope_theta": 500},
    "olmo3": {"rope_theta": 500, "rope_scaling": {"rope_type": "yarn"} | STRETCHED},
    "glm4": {"partial_rotary_factor": 0.5, "rope_theta": 50.0},
    "glm4_moe": {"num_nextn_predict_layers": 1, "use_qk_norm": False},
    "lfm2": {"block_ff_dim": 83, "intermediate_size": 77, "tie_embedding": True, "num_heads": 6}
    | {"block_dim": 60, "block_norm_eps": 1e-5, "block_use_swiglu": True, "use_pos_enc": True},
    "granitemoehybrid": {"position_embedding_type": "nope", "normalization_function": "rmsnorm"}
    | {"init_method": "mup", "mamba_d_head": "auto", "rope_theta": 10000, "rope_scaling": None},
    "nemotron_h": {"hybrid_override_pattern": "ME*-", "rms_norm_eps": 0.5, "time_step_rank": 256}
    | {"attention_head_dim": 14, "mamba_proj_bias": True, "time_step_limit": [0.0, 0.5]},
    "llama4_text": {"no_rope_layers": [], "for_llm_compressor": False}
    | {
        "rope_scaling": STRETCHED
        | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 1.0}
    },
    "gpt_neox": {"rotary_emb_base": 50, "attention_probs_dropout_prob": 0},
    "falcon": {"apply_residual_connection_post_layernorm": False, "num_kv_heads": 6},
    "qwen3_5_moe_text": {"mlp_only_layers": [], "mtp_num_hidden_layers": 1},
}
OLDER |= OLDER_KIN
