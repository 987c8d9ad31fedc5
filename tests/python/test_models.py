"""Tiny random models against transformers, through `score` and `generate`."""

import json
import shutil
from functools import cache, partial

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 259
TOKENS = [0, VOCABULARY - 1, *np.random.default_rng(0).integers(VOCABULARY, size=35).tolist()]
SPLITS = [[], ["--chunk", 9], ["--chunk", 1]]  # The second is four chunks, and one token over.

DECODER = {
    "hidden_size": 60,
    "intermediate_size": 83,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
LLAMA = DECODER | {"model_type": "llama"}
QWEN3 = LLAMA | {"model_type": "qwen3", "head_dim": 14}
WINDOWS = {"use_sliding_window": True, "sliding_window": 5}
GPT2 = {"model_type": "gpt2", "n_embd": 42, "n_layer": 2, "n_head": 3, "n_positions": 48}


def rotation(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 300.0, **settings}}


STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 16}
CONFIGS = {
    "llama": LLAMA,
    "llama_tied_bf16": LLAMA | {"tie_word_embeddings": True, "rms_norm_eps": 0.01},
    "llama_biases_f16": LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 14},
    "llama_linear_sharded": LLAMA | rotation("linear", factor=2.5) | {"num_key_value_heads": 6},
    "llama_llama3": LLAMA
    | rotation("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED)
    | {"num_key_value_heads": 1, "head_dim": 32},
    "llama_yarn": LLAMA | rotation("yarn", **STRETCHED) | {"hidden_size": 132, "head_dim": 24},
    "qwen3_tied_bf16": QWEN3 | {"tie_word_embeddings": True, "rms_norm_eps": 0.01},
    "qwen3_windows": QWEN3 | WINDOWS | {"max_window_layers": 1, "attention_bias": True},
    "llama_whole_blocks_tied": LLAMA
    | {"hidden_size": 96, "intermediate_size": 160, "head_dim": 32, "tie_word_embeddings": True},
    "gpt2": GPT2,
    "gpt2_untied_bf16": GPT2 | {"tie_word_embeddings": False, "n_inner": 57},
}


def stored_type(name):
    return {"bf16": torch.bfloat16, "f16": torch.float16}.get(name.split("_")[-1], torch.float32)


def randomize(model):
    """Norm weights and biases too: their defaults would hide a fault."""
    biases = [each for each in model.named_buffers() if each[0].endswith("correction_bias")]
    for name, weight in [*model.named_parameters(), *biases]:
        if weight.dim() >= 2:
            weight.data.normal_(0, 0.15)
        elif name.endswith("A_log"):
            weight.data.normal_(-2.5, 1)  # Slow decays, so that a state lasts across chunks.
        else:
            weight.data.normal_(0 if name.endswith("bias") else 1, 0.3)


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives the folder of a configuration's name."""

    @cache
    def make(name):
        torch.manual_seed(0)
        config = AutoConfig.for_model(
            **CONFIGS[name], vocab_size=VOCABULARY, bos_token_id=None, eos_token_id=None
        )
        model = AutoModelForCausalLM.from_config(config)
        randomize(model)
        folder = tmp_path_factory.mktemp(name)
        shard = "60KB" if name.endswith("sharded") else "1GB"
        model.to(stored_type(name)).save_pretrained(folder, max_shard_size=shard)
        byte_tokenizer().save(str(folder / "tokenizer.json"))
        return folder

    return make


@pytest.fixture
def llama_copy(checkpoint, tmp_path):
    """A folder that a test may change."""
    return shutil.copytree(checkpoint("llama"), tmp_path / "llama")


@cache
def load(folder):
    # sdpa drops Gemma 2's cap, and eager attention adds Falcon's ALiBi biases twice.
    has_alibi = json.loads((folder / "config.json").read_text()).get("alibi")
    return AutoModelForCausalLM.from_pretrained(
        folder,
        dtype="float32",
        attn_implementation="sdpa" if has_alibi else "eager",
        experts_implementation="eager",
    )


def expected_logits(folder, tokens):
    with torch.inference_mode():
        return load(folder)(torch.tensor([tokens])).logits[0].numpy()


def expected_tokens(folder, prompt, count):
    tokens = byte_tokenizer().encode(prompt).ids
    for _ in range(count):
        tokens.append(int(expected_logits(folder, tokens)[-1].argmax()))
    return tokens[-count:]


def perplexity(logits, tokens):
    loss = torch.nn.functional.cross_entropy(torch.tensor(logits[:-1]), torch.tensor(tokens[1:]))
    return float(loss.exp())


def change_json(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def check_logits(logosc, scratch, folder, *options, tokens=TOKENS):
    output = scratch / "logits.safetensors"
    ids = ",".join(map(str, tokens))
    printed = logosc("score", folder, "--tokens", ids, "--output", output, *options).stdout
    found, expected = load_file(output)["logits"], expected_logits(folder, tokens)
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()
    assert float(printed.split()[1]) == pytest.approx(perplexity(expected, tokens), rel=1e-3)


@pytest.fixture
def assert_matches(logosc, tmp_path):
    return partial(check_logits, logosc, tmp_path)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_match_however_the_tokens_are_split(checkpoint, assert_matches, name):
    for options in SPLITS:
        assert_matches(checkpoint(name), *options)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
@pytest.mark.parametrize("options", ["--target=reference", "--no-fuse", "--threads=3"])
def test_logits_match_under_other_options(checkpoint, assert_matches, name, options):
    assert_matches(checkpoint(name), "--chunk", 12, options)


@pytest.mark.parametrize("target", ["ptx", "msl", "spyre"])
def test_logits_match_on_a_simulated_target(checkpoint, assert_matches, target):
    options = ["--target", target, "--simulate", "--chunk", 5]
    assert_matches(checkpoint("llama_tied_bf16"), *options, tokens=TOKENS[:11])


def test_an_older_configuration_names_its_rotation_otherwise(llama_copy, assert_matches):
    older = {"rope_theta": 77.0, "rope_scaling": {"type": "linear", "factor": 3.0}}
    config = json.loads((llama_copy / "config.json").read_text())
    del config["rope_parameters"], config["head_dim"]
    (llama_copy / "config.json").write_text(json.dumps(config | older))
    assert_matches(llama_copy)


@pytest.mark.parametrize(
    "stated",
    [
        {"model_type": "gpt2", "n_embd": 12, "n_layer": 1},
        {"model_type": "gpt2", "hidden_size": 12, "num_hidden_layers": 1}
        | {"num_attention_heads": 3, "max_position_embeddings": 40},
        {"model_type": "qwen3", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        | {"num_attention_heads": 64, "head_dim": 2},
    ],
)
def test_a_configuration_may_leave_out_sizes_or_name_them_otherwise(
    tmp_path, assert_matches, stated
):
    stated = stated | {"vocab_size": VOCABULARY}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**stated))
    randomize(model)
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(stated))
    assert_matches(tmp_path, "--target", "reference", tokens=TOKENS[:5])


@pytest.mark.parametrize("layer_types", [None, ["sliding_attention", "full_attention"]])
def test_qwen3_says_in_two_ways_which_layers_have_windows(
    checkpoint, tmp_path, assert_matches, layer_types
):
    folder = shutil.copytree(checkpoint("qwen3_windows"), tmp_path / "qwen3")
    change_json(folder / "config.json", layer_types=layer_types)
    assert_matches(folder)


def test_gpt2_weights_need_no_prefix(checkpoint, tmp_path, assert_matches):
    folder = shutil.copytree(checkpoint("gpt2"), tmp_path / "gpt2")
    weights = load_file(folder / "model.safetensors")
    bare = {name.removeprefix("transformer."): weight for name, weight in weights.items()}
    save_file(bare, folder / "model.safetensors", {"format": "pt"})
    assert_matches(folder)


@pytest.mark.parametrize("fault", ["missing", "misshapen", "unused"])
def test_a_faulty_weight_is_named(logosc, llama_copy, fault):
    name = "model.layers.1.mlp.up_proj.weight"
    weights = load_file(llama_copy / "model.safetensors")
    if fault == "missing":
        del weights[name]
    elif fault == "misshapen":
        weights[name] = np.ascontiguousarray(weights[name][:, 1:])
    else:
        name = "model.layers.1.mlp.extra.weight"
        weights[name] = np.ones((2, 2), np.float32)
    save_file(weights, llama_copy / "model.safetensors")
    assert name in logosc("score", llama_copy, "--tokens", "1,2", status=1).stderr


def test_an_unknown_family_runs_with_a_program_of_ones_own(logosc, root, llama_copy):
    known = logosc("score", llama_copy, "--tokens", "1,2,3").stdout
    change_json(llama_copy / "config.json", model_type="alpaca")
    refusal = logosc("score", llama_copy, "--tokens", "1,2,3", status=1).stderr
    assert "alpaca" in refusal and "llama" in refusal and "--program" in refusal
    program = root / "stdlib" / "models" / "llama.lg"
    assert logosc("score", llama_copy, "--tokens", "1,2,3", "--program", program).stdout == known


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--tokens", "1,259"], 1, "no token 259"),
        (["--tokens", "1,259", "--chunk", 1], 1, "no token 259"),
        (["--tokens=-1,2"], 1, "no token -1"),
        (["--tokens", "1,2,3", "--context", 2], 1, "3 tokens do not fit a context of 2"),
        (["--tokens", ","], 1, "no tokens"),
        (["--tokens", "1,two"], 2, "'two'"),
        (["--tokens", "1,2", "--set", "context=9"], 2, "--context"),
        ([], 2, "--tokens or --text"),
    ],
)
def test_score_refuses(logosc, checkpoint, words, status, message):
    assert message in logosc("score", checkpoint("llama"), *words, status=status).stderr


def test_a_long_text_is_scored_in_windows(logosc, checkpoint, tmp_path):
    folder, text = checkpoint("llama"), "Twenty-five letters long."
    (tmp_path / "text").write_text(text, encoding="utf-8-sig")
    done = logosc("score", folder, "--text", tmp_path / "text", "--context", 16)
    tokens = byte_tokenizer().encode(text).ids
    logits = np.concatenate([expected_logits(folder, part) for part in (tokens[:16], tokens[16:])])
    assert float(done.stdout.split()[1]) == pytest.approx(perplexity(logits, tokens), rel=1e-3)
    assert "windows of 16" in done.stderr


@pytest.mark.parametrize(("name", "block"), [("llama", 512), ("llama", 4), ("gpt2", 5)])
def test_greedy_text_matches(logosc, checkpoint, name, block):
    folder, prompt = checkpoint(name), "Why so blue? "
    done = logosc("generate", folder, "--prompt", prompt, "--max-tokens", 12, "--block", block)
    assert done.stdout == byte_tokenizer().decode(expected_tokens(folder, prompt, 12))
    assert "13 tokens" in done.stderr


def test_generation_stops_at_an_end_token(logosc, llama_copy):
    tokens = expected_tokens(llama_copy, "Hello", 6)
    change_json(llama_copy / "generation_config.json", eos_token_id=[258, tokens[-1]])
    text = logosc("generate", llama_copy, "--prompt", "Hello").stdout
    assert text == byte_tokenizer().decode(tokens[: tokens.index(tokens[-1])])


def test_generation_stops_where_the_models_positions_end(logosc, checkpoint):
    folder, prompt = checkpoint("gpt2"), "x" * 44
    done = logosc("generate", folder, "--prompt", prompt, "--max-tokens", 9000)
    assert done.stdout == byte_tokenizer().decode(expected_tokens(folder, prompt, 5))
    assert "end of the context" in done.stderr


def test_generate_refuses(logosc, checkpoint):
    words = ["generate", checkpoint("llama"), "--prompt"]
    assert "--top-p" in logosc(*words, "a", "--top-p", 0, status=2).stderr
    assert "empty" in logosc(*words, "", status=1).stderr
    assert "chat" in logosc(*words, "a", "--chat", status=1).stderr


def test_explain_folds_the_layers(logosc, checkpoint):
    folder = checkpoint("llama")
    report = json.loads(logosc("explain", folder, "--json").stdout)
    assert len(report["kernels"]) <= 2 * 6 + 3
    assert report["distinct_kernels"] < len(report["kernels"])
    assert report["memory"]["state"] == 2 * 2 * 64 * 20 * 4
    assert "repeat in this order" in logosc("explain", folder, "--no-fuse").stdout


def test_verify_compares_a_model(logosc, checkpoint):
    assert "agrees" in logosc("verify", checkpoint("gpt2")).stdout
    assert "gpt2.lg:" in logosc("verify", checkpoint("gpt2"), "--tolerance", 0, status=1).stderr


def test_bench_counts_the_work_that_is_done(logosc, checkpoint):
    sizes = ["--prefill", 10, "--decode", 3, "--depth", 4]
    report = json.loads(logosc("bench", checkpoint("llama"), *sizes, "--json").stdout)
    assert report["prefill_tokens_per_second"] > 0 and report["decode_tokens_per_second"] > 0
    qkv, rest, head = 60 * (60 + 20 + 20), 60 * 60 + 3 * 60 * 83, 60 * VOCABULARY
    assert report["decode"]["weight_bytes"] == 3 * 4 * (2 * (qkv + rest) + head)
    # After the last layer's attention, a prompt computes its last row alone.
    products = 10 * (2 * qkv + rest) + rest + head
    attention = 2 * sum(range(1, 11)) * 2 * 60
    assert report["prefill"]["flops"] == 2 * (products + attention)


def test_a_models_bundle_has_two_plans_and_one_copy_of_the_weights(logosc, checkpoint, tmp_path):
    logosc("build", checkpoint("llama"), "-o", tmp_path, "--block", 16)
    one = json.loads((tmp_path / "plan.json").read_text())
    many = json.loads((tmp_path / one["model"]["many_rows_plan"]).read_text())
    assert {"name": "count", "min": 1, "max": 16} in many["scalars"]
    assert [scalar["name"] for scalar in one["scalars"]] == ["position"]

    def buffers(plan, role):
        return [buffer for buffer in plan["buffers"] if buffer["role"] == role]

    assert buffers(one, "state") == buffers(many, "state")
    offsets = [
        {each["data"]["offset"] for each in buffers(plan, "constant")} for plan in (one, many)
    ]
    assert offsets[0] == offsets[1]
    table = next(each for each in one["buffers"] if "embed_tokens" in each["name"])
    stored = np.fromfile(
        tmp_path / table["data"]["file"],
        np.float32,
        VOCABULARY * 60,
        offset=table["data"]["offset"],
    )
    weights = load_file(checkpoint("llama") / "model.safetensors")
    assert np.array_equal(stored, weights["model.embed_tokens.weight"].ravel())


QUANTIZED = ["--weights", "q8_0", "--fast"]


@pytest.mark.parametrize("target", ["cpu", "ptx", "msl"])
@pytest.mark.parametrize("options", [QUANTIZED, ["--weights", "q4_0", "--cache", "int8"]])
def test_a_rounded_model_agrees_with_the_reference(logosc, checkpoint, target, options):
    simulate = [] if target == "cpu" else ["--simulate"]
    logosc("verify", checkpoint("llama_whole_blocks_tied"), "--target", target, *simulate, *options)


def test_fast_rounds_inside_the_kernels_that_compute(logosc, checkpoint):
    folder = checkpoint("llama_whole_blocks_tied")
    report = json.loads(logosc("explain", folder, "--json", *QUANTIZED).stdout)
    assert {name for kernel in report["kernels"] for name in kernel["classes"]} >= {
        "norm_quant",
        "attn_output_quant",
        "glu_act_mul_quant",
        "row_write_quant",
        "kv_cache_quant",
    }
    assert ["quantize"] not in [kernel["ops"] for kernel in report["kernels"]]
    # Seven products a layer, and one table for the embedding and the head.
    assert sum(each["times"] for each in report["roundings"] if each["tensor"] == "a weight") == 15


def test_generate_suggests_fast_only_where_it_would_help(logosc, checkpoint):
    def suggestions(*options):
        words = [checkpoint("llama_whole_blocks_tied"), "--prompt", "ab", "--max-tokens", 2]
        return logosc("generate", *words, *options).stderr.count("--fast")

    assert [suggestions(), suggestions(*QUANTIZED[:2]), suggestions(*QUANTIZED)] == [0, 1, 0]


def test_steps_cannot_disagree_on_a_state_format(logosc, llama_copy, tmp_path):
    (tmp_path / "branching.lg").write_text("""## Main
Let count be a size up to the setting "block".
Let Tokens be a count by 1 input tensor of Int.
Let Keys be a 64 by 60 state tensor.
Ignore the weights ending in "weight".
Ignore the settings starting with "".
Let Logits be rows Tokens of the weight "model.embed_tokens.weight".
Set rows from 1 of Keys to Logits.
If count is fixed at 1:
    Set Logits to attention of Logits over Keys and Keys with 1 head 1 group.
Output Logits.
""")
    options = ["--program", tmp_path / "branching.lg", "--tokens", "1,2,3", "--chunk", 2]
    logosc("score", llama_copy, *options)
    assert "E0505" in logosc("score", llama_copy, *options, "--cache", "f16", status=1).stderr
