"""A tiny random model of each family beyond the first three, against transformers."""

import json
import re
import shutil
from functools import cache, partial

import families
import numpy as np
import pytest
import torch
from family_configs import CONFIGS, KIN, OLDER
from gradient_checks import slice_of
from safetensors.numpy import load_file, save_file
from test_models import (
    SPLITS,
    TOKENS,
    byte_tokenizer,
    change_json,
    check_logits,
    expected_tokens,
    randomize,
    stored_type,
)
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

# Llama 4's vision tower has a complex buffer, which is never saved.
pytestmark = pytest.mark.filterwarnings("ignore:Casting complex values")

# Kernels for the families that only recombine the others' parts are compiled in turn.
COMPILED = [name for name in CONFIGS if name not in KIN] + slice_of(list(KIN), 13)
PLAIN = [name for name in CONFIGS if CONFIGS[name]["model_type"] == name]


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
@pytest.mark.parametrize("name", COMPILED)
def test_logits_match_however_the_tokens_are_split(checkpoint, assert_matches, name):
    for options in SPLITS:
        assert_matches(checkpoint(name), *options)


@pytest.mark.parametrize("name", KIN)
def test_logits_match_on_the_reference(checkpoint, assert_matches, name):
    assert_matches(checkpoint(name), "--target", "reference", "--chunk", 9)


@pytest.mark.parametrize("target", ["ptx", "msl", "spyre"])
@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v2", "qwen3_5_text"])
def test_logits_match_on_a_simulated_target(checkpoint, assert_matches, name, target):
    options = ["--target", target, "--simulate", "--chunk", 3]
    assert_matches(checkpoint(name), *options, tokens=TOKENS[:7])


@pytest.mark.parametrize(
    "name", slice_of(["gpt_oss", "llama4_text", "falcon_alibi", "lfm2", "nemotron_h", "glm4"], 6)
)
def test_further_families_match_on_a_simulated_gpu(checkpoint, assert_matches, name):
    options = ["--target", "ptx", "--simulate", "--chunk", 4]
    assert_matches(checkpoint(name), *options, tokens=TOKENS[:9])


@pytest.mark.parametrize("name", [name for name in COMPILED if name in PLAIN or name in KIN])
def test_a_batch_gives_each_prompt_its_own_greedy_tokens(logosc, checkpoint, name):
    prompts = ["Why so blue? ", "Ah", "Seven or so"]
    words = [word for prompt in prompts for word in ("--prompt", prompt)]
    done = logosc("generate", checkpoint(name), *words, "--max-tokens", 4, "--json")
    for prompt, found in zip(prompts, json.loads(done.stdout)["continuations"], strict=True):
        expected = expected_tokens(checkpoint(name), prompt, 4)
        assert found["tokens"] == expected


@pytest.mark.parametrize("name", OLDER)
def test_a_configuration_may_leave_out_defaults_and_use_older_names(copy_of, assert_matches, name):
    folder = copy_of(name)
    stated = {key: value for key, value in CONFIGS[name].items() if key != "rope_parameters"}
    (folder / "config.json").write_text(json.dumps(stated | OLDER[name]))
    assert_matches(folder, "--target", "reference")


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("deepseek_v3", "model.layers.2.eh_proj.weight"),
        ("glm4_moe", "model.layers.2.eh_proj.weight"),
        ("qwen3_next", "mtp.fc.weight"),
        ("nemotron_h", "mtp.layers.0.eh_proj.weight"),
    ],
)
def test_layers_for_speculative_decoding_are_left_alone(copy_of, assert_matches, name, extra):
    file = copy_of(name) / "model.safetensors"
    save_file(load_file(file) | {extra: np.ones((2, 2), np.float32)}, file, {"format": "pt"})
    assert_matches(file.parent, "--target", "reference")


def test_the_buffers_that_pythia_stores_are_left_alone(copy_of, assert_matches):
    file = copy_of("gpt_neox") / "model.safetensors"
    buffers = {
        "gpt_neox.layers.0.attention.bias": np.tri(64, dtype=bool)[None, None],
        "gpt_neox.layers.1.attention.bias": np.tri(64, dtype=np.uint8)[None, None],
        "gpt_neox.layers.0.attention.masked_bias": np.array(-np.inf, np.float16),
        "gpt_neox.layers.0.attention.rotary_emb.inv_freq": np.ones(4, np.float16),
    }
    save_file(load_file(file) | buffers, file, {"format": "pt"})
    assert_matches(file.parent, "--target", "reference")


def test_gpt_oss_clamps_large_activations(copy_of, assert_matches):
    file = copy_of("gpt_oss") / "model.safetensors"
    weights = load_file(file)
    weights["model.layers.0.mlp.experts.gate_up_proj"] *= 8
    save_file(weights, file, {"format": "pt"})
    assert_matches(file.parent, "--target", "reference")


@pytest.mark.parametrize("kind", ["su", "yarn"])
def test_phi3_has_older_names_for_longrope(copy_of, assert_matches, kind):
    folder = copy_of("phi3_otherwise_bf16")
    rope = json.loads((folder / "config.json").read_text())["rope_parameters"]
    change_json(folder / "config.json", rope_parameters=rope | {"rope_type": kind})
    assert_matches(folder, "--target", "reference")


def test_a_family_runs_from_a_copy_in_another_folder(root, checkpoint, assert_matches, tmp_path):
    program = shutil.copy(root / "stdlib/models/qwen3_5_moe.lg", tmp_path)
    assert_matches(checkpoint("qwen3_5_moe"), "--target", "reference", "--program", program)


def test_released_programs_may_ask_for_their_own_heads(logosc, tmp_path):
    (tmp_path / "heads.lg").write_text("""## Use "attention"
## Main
Show [the own head count, the own group count].
""")
    sizes = ["--set", "num_attention_heads=6", "--set", "num_key_value_heads=2"]
    assert logosc("run", tmp_path / "heads.lg", *sizes).stdout == "[6, 2]\n"


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("deepseek_v3", "scoring_func", "softmax"),
        ("qwen3_moe", "num_experts_per_tok", "three"),
        ("gemma2", "layer_types", ["chunked_attention", "full_attention"]),
        ("gemma2", "layer_types", ["full_attention"]),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("deepseek_v2", "topk_method", "noaux_tc"),
        ("deepseek_v3", "quantization_config", {"quant_method": "bitsandbytes"}),
        ("qwen3_5", "quantization_config", {"quant_method": "bitsandbytes"}),
        ("qwen3_next", "layer_types", ["sliding_attention", "full_attention"]),
        ("qwen2", "layer_types", ["sliding_attention", "full_attention"]),
        ("mistral", "sliding_window", 0),
        ("smollm3", "no_rope_layers", [1]),
        ("gpt_oss", "swiglu_limit", 5.0),
        ("granitemoehybrid", "position_embedding_type", "alibi"),
        ("nemotron_h", "layers_block_type", ["mamba", "conv"]),
        ("llama4_text", "layer_types", ["sliding_attention", "full_attention"]),
        ("falcon_one_norm", "parallel_attn", False),
        ("falcon", "apply_residual_connection_post_layernorm", True),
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


KERNELS_OF_THE_LAYERS = {
    "qwen2": 2 * 5,
    "mistral": 2 * 5,
    "phi3": 2 * 5,
    "smollm3": 2 * 5,
    "glm4": 2 * 5,
    "olmo2": 2 * 6,
    "mixtral": 2 * 6,
    "gpt_oss": 2 * 6,
    "llama4_text": 2 * 6,
    "granitemoe": 2 * 6,
    "granitemoehybrid": 2 * 6,
    "qwen3_5_moe_text": 2 * 6,
    "glm4_moe": 5 + 6,
    "lfm2": 4 + 5,
    "nemotron_h": 3 + 3 + 3 + 2,
    "gpt_neox": 2 * 4,
    "falcon": 2 * 3,
    "falcon_alibi": 2 * 5,
}


@pytest.mark.parametrize("name", slice_of(list(KERNELS_OF_THE_LAYERS), 6))
def test_a_decode_step_takes_few_kernels(logosc, checkpoint, name):
    report = json.loads(logosc("explain", checkpoint(name), "--json", "--threads", 2).stdout)
    assert len(report["kernels"]) == KERNELS_OF_THE_LAYERS[name] + 1  # The head's.


@pytest.mark.parametrize("name", slice_of([name for name in KIN if name.endswith("bf16")], 5))
def test_rearranged_weights_keep_their_stored_type(logosc, checkpoint, name):
    plan = logosc("check", checkpoint(name), "--emit", "plan", "--context", 2).stdout
    constants = re.findall(r"constant .*, (\d+) by (\d+) (\w+)", plan)
    # The others are tables for two positions, biases, and a convolution's taps.
    assert {kind for rows, cols, kind in constants if min(int(rows), int(cols)) > 4} == {"bf16"}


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
