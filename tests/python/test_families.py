"""A tiny random model of each family beyond the first three, against transformers."""

import json
import shutil
from functools import cache, partial

import families
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from test_models import (
    DECODER,
    SPLITS,
    STRETCHED,
    TOKENS,
    VOCABULARY,
    byte_tokenizer,
    change_json,
    check_logits,
    expected_tokens,
    randomize,
    rotation,
    stored_type,
)
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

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


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives the folder of a configuration's name."""

    @cache
    def make(name, **changes):
        torch.manual_seed(0)
        # transformers changes what it is given.
        settings = json.loads(json.dumps(CONFIGS[name] | changes))
        kind = AutoModelForImageTextToText if "text_config" in settings else AutoModelForCausalLM
        model = kind.from_config(AutoConfig.for_model(**settings))
        randomize(model)
        folder = tmp_path_factory.mktemp(name)
        model.to(stored_type(name)).save_pretrained(
            folder, save_original_format="joined" not in name
        )
        byte_tokenizer().save(str(folder / "tokenizer.json"))
        return folder

    return make


@pytest.fixture
def copy_of(checkpoint, tmp_path):
    """Gives a folder that a test may change."""
    return lambda name: shutil.copytree(checkpoint(name), tmp_path / name)


@pytest.fixture
def assert_matches(logosc, tmp_path):
    return partial(check_logits, logosc, tmp_path)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize("name", CONFIGS)
def test_logits_match_however_the_tokens_are_split(checkpoint, assert_matches, name):
    for options in SPLITS:
        assert_matches(checkpoint(name), *options)


@pytest.mark.parametrize("target", ["ptx", "msl", "spyre"])
@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v2", "qwen3_5_text"])
def test_logits_match_on_a_simulated_target(checkpoint, assert_matches, name, target):
    options = ["--target", target, "--simulate", "--chunk", 3]
    assert_matches(checkpoint(name), *options, tokens=TOKENS[:7])


@pytest.mark.parametrize("name", [name for name in CONFIGS if CONFIGS[name]["model_type"] == name])
def test_a_batch_gives_each_prompt_its_own_greedy_tokens(logosc, checkpoint, name):
    prompts = ["Why so blue? ", "Ah", "Seven or so"]
    words = [word for prompt in prompts for word in ("--prompt", prompt)]
    done = logosc("generate", checkpoint(name), *words, "--max-tokens", 4, "--json")
    for prompt, found in zip(prompts, json.loads(done.stdout)["continuations"], strict=True):
        expected = expected_tokens(checkpoint(name), prompt, 4)
        assert found["tokens"] == expected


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


@pytest.mark.parametrize("name", OLDER)
def test_a_configuration_may_leave_out_defaults_and_use_older_names(copy_of, assert_matches, name):
    folder = copy_of(name)
    stated = {key: value for key, value in CONFIGS[name].items() if key != "rope_parameters"}
    (folder / "config.json").write_text(json.dumps(stated | OLDER[name]))
    assert_matches(folder, "--target", "reference")


@pytest.mark.parametrize(
    ("name", "extra"),
    [("deepseek_v3", "model.layers.2.eh_proj.weight"), ("qwen3_next", "mtp.fc.weight")],
)
def test_layers_for_speculative_decoding_are_left_alone(copy_of, assert_matches, name, extra):
    file = copy_of(name) / "model.safetensors"
    save_file(load_file(file) | {extra: np.ones((2, 2), np.float32)}, file, {"format": "pt"})
    assert_matches(file.parent, "--target", "reference")


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("deepseek_v3", "scoring_func", "softmax"),
        ("qwen3_moe", "num_experts_per_tok", "three"),
        ("gemma2", "layer_types", ["chunked_attention", "full_attention"]),
        ("gemma2", "layer_types", ["full_attention"]),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("deepseek_v2", "topk_method", "noaux_tc"),
        ("deepseek_v3", "quantization_config", {"quant_method": "fp8"}),
        ("qwen3_5", "quantization_config", {"quant_method": "fp8"}),
        ("qwen3_next", "layer_types", ["sliding_attention", "full_attention"]),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(logosc, copy_of, name, setting, value):
    folder = copy_of(name)
    change_json(folder / "config.json", **{setting: value})
    assert setting in logosc("check", folder, status=1).stderr.splitlines()[0]


def test_a_family_without_a_cache_may_ignore_the_context(logosc, checkpoint):
    assert "warning" not in logosc("check", checkpoint("mamba2")).stderr


def test_the_graph_of_a_recurrence_does_not_grow_with_the_tokens(logosc, checkpoint):
    few, many = (
        logosc(
            "check", checkpoint("mamba2"), "--many-rows", "--emit", "graph", "--block", block
        ).stdout
        for block in (16, 512)
    )
    assert few != many
    assert len(few.splitlines()) == len(many.splitlines())


@pytest.mark.parametrize(
    ("name", "options", "classes"),
    [
        ("qwen3_moe", [], "router_topk moe_direct_pairs moe_gate_up_act moe_down_combine"),
        ("qwen3_moe", [], "moe_deferred_finalize horizontal_norm_rope_insert"),
        ("qwen3_moe", ["--many-rows"], "moe_token_sort masked_expert_activation"),
        ("qwen3_moe", ["--many-rows"], "moe_gather_in_operand"),
        ("deepseek_v32", [], "grouped_topk shared_expert_fusion sparse_attention"),
        ("deepseek_v2", [], "mla mla_prologue mla_unabsorb_in_fold"),
        ("qwen3_next", [], "router_shared_gate_merge qk_norm_rope_gate_split gdn_input_epilogue"),
        ("qwen3_next", ["--many-rows"], "gdn_post_conv_prep"),
        ("gemma2", [], "norm_weight_offset"),
    ],
)
def test_classes_fire_in_a_whole_model(logosc, checkpoint, name, options, classes):
    report = json.loads(logosc("explain", checkpoint(name), "--json", *options).stdout)
    fired = {fired for kernel in report["kernels"] for fired in kernel["classes"]}
    assert set(classes.split()) <= fired


KERNELS_A_LAYER = {
    "granite": 5,
    "gemma2": 5,
    "gemma3_text": 5,
    "qwen3_5_text": 5,
    "qwen3_moe": 6,
    "qwen3_next": 6,
    "deepseek_v2": 6,
    "deepseek_v3": 7,
    "deepseek_v32": 8,
}


@pytest.mark.parametrize("name", KERNELS_A_LAYER)
def test_a_decode_layer_takes_few_kernels(logosc, checkpoint, name):
    two, four = (
        len(json.loads(logosc("explain", folder, "--json", "--threads", 2).stdout)["kernels"])
        for folder in (checkpoint(name), checkpoint(name, num_hidden_layers=4))
    )
    assert four - two == 2 * KERNELS_A_LAYER[name]


def test_the_latent_cache_holds_only_latents_and_rotated_keys(logosc, checkpoint):
    report = json.loads(logosc("explain", checkpoint("deepseek_v2"), "--json").stdout)
    assert report["memory"]["state"] == 2 * 64 * (22 + 6) * 4


@pytest.mark.parametrize("name", families.MODELS)
def test_a_step_reads_only_the_chosen_experts_and_no_widened_weight(logosc, tmp_path, name):
    """In the benchmark's models, made narrow."""
    widths = ("_size", "_dim", "_rank")
    config = {
        key: max(value // 32, 8) if value and key.endswith(widths) else value
        for key, value in families.MODELS[name].items()
    }
    config["num_hidden_layers"] = min(config["num_hidden_layers"], 4)
    families.write_model(tmp_path, config)
    sizes = ["--prefill", 0, "--decode", 1, "--repeat", 1]
    report = json.loads(logosc("bench", tmp_path, *sizes, "--json").stdout)
    assert report["decode"]["weight_bytes"] == families.bytes_of_a_step(config)


@pytest.mark.parametrize("rotated", [6, 4])
def test_interleaved_rope_turns_neighbours(logosc, tmp_path, rotated):
    (tmp_path / "turn.lg").write_text(f"""## Use "rotation"
## Main
Let Angles be the rotation angles for 5 positions and {rotated} columns.
Let X be the numbers from 1 to 24 reshaped to 2 by 12.
Show interleaved rope of X with cos (cos of Angles) and sin (sin of Angles)
    from position 3 across 2 heads.
""")
    pairs = np.arange(1.0, 25).view(complex).reshape(2, 2, 3)
    angles = np.outer([2, 3], 1e4 ** (-np.arange(0, rotated, 2) / rotated))
    pairs[:, :, : rotated // 2] *= np.exp(1j * angles)[:, None]
    found = json.loads(logosc("run", tmp_path / "turn.lg").stdout)
    assert found == pytest.approx(pairs.view(float).ravel(), abs=1e-4)
