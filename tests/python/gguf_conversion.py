"""Turns a Hugging Face folder into the keys and tensors that llama.cpp's converter would write.

It covers the models of gguf_models.py, so that their tests need no copy of llama.cpp.
"""

import math
import re

import numpy as np
from safetensors.numpy import load_file

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "deepseek_v2": "deepseek2",
    "deepseek_v3": "deepseek2",
    "deepseek_v32": "deepseek32",
    "gemma3_text": "gemma3",
    "gpt_oss": "gpt-oss",
    "granitemoehybrid": "granitehybrid",
    "llama4_text": "llama4",
    "nemotron_h": "nemotron_h_moe",
    "olmo3": "olmo2",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
}
PAIRED = ["llama", "granite", "granitehybrid", "granitemoe", "smollm3", "nemotron_h_moe"]
DELTA = ["qwen3next", "qwen35", "qwen35moe"]
GEMMA = ["gemma2", "gemma3"]

# Each GGUF name, and the pattern that ends the names of its modules. The first that fits counts.
OUTER = {
    "token_embd": "embed_tokens|embeddings|embed_in|wte",
    "position_embd": "wpe",
    "token_embd_norm": "embedding_norm",
    "output_norm": "norm|norm_f|ln_f",
    "output": "lm_head|embed_out",
}
INNER = {
    "indexer.attn_q_b": "wq_b",
    "indexer.attn_k": "wk",
    "indexer.k_norm": "indexer.k_norm",
    "indexer.proj": "weights_proj",
    "attn_norm": "input_layernorm|operator_norm|ln_1|ln_mlp|^norm",
    "attn_norm_2": "ln_attn",
    "ffn_norm": "post_attention_layernorm|pre_feedforward_layernorm|ffn_norm|ln_2",
    "post_attention_norm": "post_self_attn_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm|post_mlp_layernorm",
    "attn_qkv": "qkv_proj|query_key_value|c_attn|in_proj_qkv",
    "attn_gate": "in_proj_z",
    "attn_q": r"\.q_proj",
    "attn_k": r"\.k_proj",
    "attn_v": r"\.v_proj",
    "attn_output": r"\.o_proj|self_attn.out_proj|attention.dense|attn.c_proj",
    "attn_q_norm": "q_norm|q_layernorm",
    "attn_k_norm": "k_norm|k_layernorm",
    "attn_q_a": "q_a_proj",
    "attn_q_a_norm": "q_a_layernorm",
    "attn_q_b": "q_b_proj",
    "attn_kv_a_mqa": "kv_a_proj_with_mqa",
    "attn_kv_a_norm": "kv_a_layernorm",
    "attn_kv_b": "kv_b_proj",
    "attn_sinks.weight": "sinks",
    "exp_probs_b.bias": "e_score_correction_bias",
    "ffn_gate_inp": r"\.gate|router|router.layer",
    "ffn_gate_inp_shexp": "shared_expert_gate",
    "ffn_gate_shexp": "shared_experts?.gate_proj",
    "ffn_up_shexp": "shared_experts?.up_proj",
    "ffn_down_shexp": "shared_experts?.down_proj|shared_mlp.output_linear",
    "ffn_gate_up_shexp": "shared_mlp.input_linear",
    "ffn_gate_up_exps.bias": "gate_up_proj_bias",
    "ffn_down_exps.bias": "down_proj_bias",
    "ffn_gate_up_exps": "experts.gate_up_proj|input_linear",
    "ffn_gate_exps": "experts.(gate_proj|w1)",
    "ffn_up_exps": "experts.(up_proj|w3)",
    "ffn_down_exps": "experts.(down_proj|w2)|output_linear",
    "ffn_gate": "gate_proj|w1",
    "ffn_up": "up_proj|w3|c_fc|dense_h_to_4h",
    "ffn_down": "down_proj|w2|c_proj|dense_4h_to_h",
    "ffn_latent_down": "fc1_latent_proj",
    "ffn_latent_up": "fc2_latent_proj",
    "shortconv.conv": "conv.conv",
    "shortconv.in_proj": "conv.in_proj",
    "shortconv.out_proj": "conv.out_proj",
    "ssm_in": "in_proj|in_proj_qkvz",
    "ssm_ba": "in_proj_ba",
    "ssm_beta": "in_proj_b",
    "ssm_alpha": "in_proj_a",
    "ssm_conv1d": "conv1d",
    "ssm_dt.bias": "dt_bias",
    "ssm_a": "A_log",
    "ssm_d": r"\.D",
    "ssm_norm": r"\.norm",
    "ssm_out": "out_proj",
}

# Each key, and the settings that it may come from. The first that is there counts.
KEYS = {
    "block_count": "num_hidden_layers n_layer",
    "context_length": "max_position_embeddings n_positions",
    "embedding_length": "hidden_size n_embd",
    "feed_forward_length": "intermediate_size_mlp intermediate_size",
    "use_parallel_residual": "use_parallel_residual",
    "attention.head_count": "num_attention_heads n_head",
    "attention.head_count_kv": "num_key_value_heads num_kv_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon layer_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.scale": "attention_multiplier",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.value_length_mla": "v_head_dim",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "attention.indexer.top_k": "index_topk",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "expert_count": "num_local_experts num_experts n_routed_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size shared_intermediate_size"
    " moe_shared_expert_intermediate_size",
    "expert_shared_count": "n_shared_experts",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "expert_weights_scale": "routed_scaling_factor",
    "leading_dense_block_count": "first_k_dense_replace",
    "interleave_moe_layer_step": "interleave_moe_layer_step",
    "moe_latent_size": "moe_latent_size",
    "shortconv.l_cache": "conv_L_cache",
    "ssm.conv_kernel": "linear_conv_kernel_dim mamba_d_conv conv_kernel",
    "ssm.state_size": "linear_key_head_dim mamba_d_state ssm_state_size state_size",
    "ssm.group_count": "linear_num_key_heads mamba_n_groups n_groups",
    "ssm.time_step_rank": "linear_num_value_heads mamba_n_heads mamba_num_heads num_heads",
}
YARN_KEYS = {"beta_fast": "beta_fast", "beta_slow": "beta_slow", "truncate": "truncate"}
YARN_KEYS |= {"attn_factor": "attention_factor"}


def architecture_of(model_type):
    return ARCHITECTURES.get(model_type, model_type.replace("_", ""))


def convert(folder, config, joins=False):
    """Gives the architecture, its keys and its tensors. `config` is the folder's, as a dict."""
    arch = architecture_of(config["model_type"])
    if arch == "granitehybrid" and set(config["layer_types"]) == {"attention"}:
        arch = "granitemoe" if config["num_local_experts"] else "granite"
    keys = {}
    for key, names in KEYS.items():
        stated = [config[name] for name in names.split() if config.get(name) is not None]
        keys |= {key: stated[0]} if stated else {}

    tensors = {}
    for name, weight in renamed(load_file(folder / "model.safetensors"), arch).items():
        tensors |= rearranged(name, weight, arch, config, keys)
    if joins:
        join(tensors, ["attn_q", "attn_k", "attn_v"], "attn_qkv")
        join(tensors, ["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", axis=1)
    if arch == "qwen35":
        join(tensors, ["attn_qkv", "attn_gate"], "attn_qkv_gate")
        join(tensors, ["ssm_beta", "ssm_alpha"], "ssm_beta_alpha")
    add_rotation(keys, tensors, config)
    add_own_keys(keys, tensors, arch, config)
    return arch, {f"{arch}.{key}": value for key, value in keys.items()}, tensors


def renamed(weights, arch):
    """Also stacks the experts that are stored one by one."""
    found = {}
    for name in sorted(weights, key=lambda name: [int(n) for n in re.findall(r"\.(\d+)\.", name)]):
        module, part = re.fullmatch(r"(.*?)(\.weight|\.bias)?", name).groups("")
        layer = re.search(r"\.(\d+)\.(.*)", module)
        prefix, names = (f"blk.{layer[1]}.", INNER) if layer else ("", OUTER)
        module, is_expert = re.subn(r"experts\.\d+", "experts", layer[2] if layer else module)
        own = next(own for own, end in names.items() if re.search(f"({end})$", module))
        if module == "post_attention_layernorm" and arch in [
            *GEMMA, *DELTA, "olmo2", "glm4moe", "gpt-oss"
        ]:  # fmt: skip
            own = "post_attention_norm"
        own = prefix + own + (".weight" if own.endswith("_exps") else part)
        found[own] = [*found.get(own, []), weights[name]] if is_expert else weights[name]
    return {name: np.array(weight) for name, weight in found.items()}


def regrouped(weight, *counts):
    """Of rows in the order [a][b][c], for `counts` a and b, gives the order [b][a][c]."""
    return weight.reshape(*counts, -1).swapaxes(0, 1).reshape(weight.shape)


def sections(weight, groups, shares):
    """Each group has rows for several sections in turn. Gives each section's rows together."""
    parts = np.split(weight.reshape(groups, sum(shares), -1), np.cumsum(shares)[:-1], axis=1)
    return [part.reshape(-1, *weight.shape[1:]) for part in parts]


def rearranged(name, weight, arch, config, keys):
    module = name.split(".")[2 if name.startswith("blk") else 0]
    heads = keys.get("attention.head_count")
    groups = keys.get("attention.head_count_kv", heads)

    def under(*pairs):
        return {name.replace(module, own): value for own, value in pairs}

    if weight.ndim == 3 and "conv" in name:
        weight = weight[:, 0]
    if module == "ssm_a":
        weight = -np.exp(weight)
    if module.endswith("norm") and module != "ssm_norm" and arch in GEMMA + DELTA:
        weight = weight + 1
    if arch == "gpt2" and name.startswith("blk"):
        weight = weight.T
    if arch in ["gpt-oss", "llama4"] and weight.ndim == 3:
        weight = weight.swapaxes(1, 2)
    if arch.startswith("qwen35"):
        weight = with_heads_cycling(module, weight, config)

    if module in ["attn_q", "attn_k"] and arch in PAIRED:
        split = np.split(weight, heads if module == "attn_q" else groups)
        weight = np.concatenate([regrouped(head, 2, len(head) // 2) for head in split])
    elif module == "attn_qkv" and arch in ["gptneox", "falcon"]:
        width = config["hidden_size"] // heads
        weight = np.concatenate(sections(weight, groups, [heads // groups * width, width, width]))
    elif module == "ssm_in" and arch == "qwen3next":
        count, width = config["linear_num_key_heads"], config["linear_key_head_dim"]
        values = config["linear_num_value_heads"] // count * config["linear_value_head_dim"]
        *inputs, gate = sections(weight, count, [width, width, values, values])
        return under(("attn_qkv", np.concatenate(inputs)), ("attn_gate", gate))
    elif module == "attn_kv_b":
        both, still = weight.reshape(heads, -1, weight.shape[1]), config["qk_nope_head_dim"]
        return under(("attn_k_b", both[:, :still].swapaxes(1, 2)), ("attn_v_b", both[:, still:]))
    elif module.startswith("ffn_gate_up"):
        gate, up = (
            (weight[:, ::2], weight[:, 1::2]) if arch == "gpt-oss" else np.split(weight, 2, -2)
        )
        end = module.removeprefix("ffn_gate_up") if keys["expert_count"] else ""
        return under((f"ffn_gate{end}", gate), (f"ffn_up{end}", up))
    elif module == "ffn_down_shexp" and not keys["expert_count"]:
        return under(("ffn_down", weight))
    elif module in ["ssm_a", "ssm_d"] and arch not in DELTA:
        weight = weight[:, None]
    elif module == "ssm_norm" and arch not in DELTA:
        weight = weight.reshape(keys["ssm.group_count"], -1)
    return {name: weight}


def with_heads_cycling(module, weight, config):
    """Value head h then uses key head h mod G."""
    groups = config["linear_num_key_heads"]
    counts = groups, config["linear_num_value_heads"] // groups
    if module in ["attn_qkv", "ssm_conv1d"]:
        keys, values = np.split(weight, [2 * groups * config["linear_key_head_dim"]])
        return np.concatenate([keys, regrouped(values, *counts)])
    if module in ["attn_gate", "ssm_beta", "ssm_alpha", "ssm_a", "ssm_dt"]:
        return regrouped(weight, *counts)
    return regrouped(weight.T, *counts).T if module == "ssm_out" else weight


def join(tensors, parts, joined, axis=0):
    for name in [name for name in tensors if f".{parts[0]}." in name]:
        each = [tensors.pop(name.replace(parts[0], part)) for part in parts]
        tensors[name.replace(parts[0], joined)] = np.concatenate(each, axis)


def add_rotation(keys, tensors, config):
    rope = config.get("rope_parameters")
    if not rope:
        return
    if "full_attention" in rope:
        keys["rope.freq_base_swa"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    width = config.get("qk_rope_head_dim") or int(head * rope.get("partial_rotary_factor", 1))
    keys |= {"rope.freq_base": rope["rope_theta"], "rope.dimension_count": width}
    kind, original = rope["rope_type"], rope.get("original_max_position_embeddings")
    if kind in ["linear", "yarn"]:
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": rope["factor"]}
    if kind in ["yarn", "longrope"]:
        keys["rope.scaling.original_context_length"] = original
    keys |= {f"rope.scaling.yarn_{key}": rope[own] for key, own in YARN_KEYS.items() if own in rope}
    if "mscale_all_dim" in rope:
        keys["rope.scaling.yarn_log_multiplier"] = rope["mscale_all_dim"] / 10
    if kind == "longrope":
        stretch = config["max_position_embeddings"] / original
        keys["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(stretch, original))
        for span in ["long", "short"]:
            tensors[f"rope_factors_{span}.weight"] = np.float32(rope[f"{span}_factor"])
    if kind == "llama3":
        turns = original * rope["rope_theta"] ** -(np.arange(0, width, 2) / width) / math.tau
        slowing = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1, 0])
        tensors["rope_freqs.weight"] = np.float32(1 / (slowing / rope["factor"] + 1 - slowing))


def add_own_keys(keys, tensors, arch, config):
    layers = range(1 + max(int(name.split(".")[1]) for name in tensors if name.startswith("blk")))
    keys["block_count"] = len(layers)
    if "ssm.state_size" in keys:
        names = ["linear_value_head_dim", "mamba_d_head", "mamba_head_dim", "head_dim"]
        width = next(config[name] for name in names if name in config)
        keys["ssm.inner_size"] = keys["ssm.time_step_rank"] * width
    if config["model_type"] in ["lfm2", "granitemoehybrid", "nemotron_h"]:
        groups = keys["attention.head_count_kv"]
        attends = [f"blk.{n}.attn_k.weight" in tensors for n in layers]
        keys["attention.head_count_kv"] = [groups * each for each in attends]
        keys["rope.scaling.finetuned"] = all(attends)
    if "no_rope_layers" in config:
        keys["attention.rope_pattern"] = [bool(each) for each in config["no_rope_layers"]]
    if "n_routed_experts" in config and config.get("norm_topk_prob"):
        keys["expert_weights_norm"] = True
    if config.get("scoring_func") == "sigmoid":
        keys["expert_gating_func"] = 2

    if arch.startswith("deepseek"):
        turning = config["qk_rope_head_dim"]
        keys["attention.head_count_kv"] = 1
        keys["attention.key_length"] = config["kv_lora_rank"] + turning
        keys["attention.key_length_mla"] = config["qk_nope_head_dim"] + turning
    elif arch in ["gpt-oss", "llama4"]:
        keys["expert_feed_forward_length"] = config["intermediate_size"]
    elif arch == "lfm2":
        keys["feed_forward_length"] = len(tensors["blk.0.ffn_up.weight"])
    elif arch == "mamba2":
        keys["attention.layer_norm_rms_epsilon"] = keys.pop("attention.layer_norm_epsilon")
        keys |= {"attention.head_count": 0, "context_length": 2**20}
    elif config["model_type"] == "olmo3":
        kinds = config["layer_types"]
        keys["attention.sliding_window_pattern"] = [kind == "sliding_attention" for kind in kinds]
