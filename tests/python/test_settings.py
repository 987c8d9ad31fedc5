"""A checkpoint's settings are honoured as transformers honours them, or refused by name."""

import json
import shutil

import gguf
import logosc as package
import numpy as np
import pytest
import test_families
import test_gguf
import test_models
import torch
import transformers
from safetensors.numpy import load_file, save_file
from test_models import STRETCHED, TOKENS, byte_tokenizer, change_json, expected_logits, rotation
from tokenizers.processors import TemplateProcessing

checkpoint, llama_copy = test_models.checkpoint, test_models.llama_copy
assert_matches, logits_of = test_models.assert_matches, test_gguf.logits_of
family = test_families.checkpoint

# What is tested here is decided before any kernel is made, and the reference compiles none.
QUICK = ("--target", "reference")


def change_weights(folder, change):
    file = folder / "model.safetensors"
    save_file(change(load_file(file)), file, {"format": "pt"})


def assert_close(found, expected):
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


# config.json

LONGROPE = rotation(
    "longrope",
    original_max_position_embeddings=16,
    short_factor=[1, 1.2, 1.3, 1.7, 2],
    long_factor=[1.1, 2, 3.5, 5, 9],
)
HONOURED = {
    "dynamic": rotation("dynamic", factor=3.0),
    "proportional": rotation("proportional", factor=2.0, partial_rotary_factor=0.5),
    "empty rope_scaling": rotation("linear", factor=3.0) | {"rope_scaling": {}},
    "both objects": rotation("linear", factor=3.0) | {"rope_scaling": {"type": "yarn"} | STRETCHED},
    "whole reals": rotation("yarn", factor=4, original_max_position_embeddings=16.0, beta_fast=0),
    "keys that yarn ignores": rotation("yarn", attn_factor=0.8, finetuned=True, **STRETCHED),
    "mistral": {"model_type": "mistral", "sliding_window": 6},
}


@pytest.mark.parametrize("name", HONOURED)
def test_a_setting_is_honoured(root, llama_copy, assert_matches, name):
    change_json(llama_copy / "config.json", **HONOURED[name])
    assert_matches(llama_copy, *QUICK, "--program", root / "stdlib/models/llama.lg")


@pytest.mark.parametrize("kind", sorted(set(transformers.activations.ACT2CLS) - {"prelu", "xielu"}))
def test_an_activation_is_honoured(logosc, tmp_path, kind):
    (tmp_path / "act.lg").write_text(f"""## Use "layers"
## Main
Show ((the numbers from -16 to 16) * 0.8) activated by "{kind}".
""")
    found = json.loads(logosc("run", tmp_path / "act.lg", *QUICK).stdout)
    expected = transformers.activations.ACT2FN[kind](torch.arange(-16.0, 17) * 0.8)
    assert found == pytest.approx(expected.tolist(), rel=1e-5, abs=1e-5)


def test_longrope_follows_the_prompts_length_whatever_the_context(llama_copy, assert_matches):
    change_json(llama_copy / "config.json", **LONGROPE)
    model = package.Model(llama_copy, block=7, target="reference")
    # transformers' model keeps no trace of the length before.
    for length in (16, 17, 5):
        assert_matches(llama_copy, *QUICK, "--chunk", 7, tokens=TOKENS[:length])
        assert_close(model.logits(TOKENS[:length]), expected_logits(llama_copy, TOKENS[:length]))
    prompt = byte_tokenizer().encode("Twelve bytes").ids
    expected = test_models.load(llama_copy).generate(torch.tensor([prompt]), max_new_tokens=12)
    assert model.generate(prompt, max_tokens=12) == model.decode(expected[0, 12:].tolist())


def test_a_prompt_in_a_batch_keeps_its_own_rope_and_length(logosc, llama_copy):
    change_json(llama_copy / "config.json", **LONGROPE)
    change_json(llama_copy / "generation_config.json", max_length=26)
    texts = ["Twelve bytes", "Twenty bytes of text", "Short", "Eighteen more here"]
    peer, expected = test_models.load(llama_copy), []
    for text in texts:
        prompt = byte_tokenizer().encode(text).ids
        expected.append(peer.generate(torch.tensor([prompt]))[0, len(prompt) :].tolist())
    model = package.Model(llama_copy, target="reference")
    assert model.generate(texts) == [model.decode(tokens) for tokens in expected]
    prompts = [f"--prompt={text}" for text in texts]
    found = json.loads(logosc("generate", llama_copy, *QUICK, "--json", *prompts).stdout)
    assert [each["tokens"] for each in found["continuations"]] == expected


def test_a_setting_that_the_model_gives_cannot_be_set(logosc, llama_copy):
    said = logosc("explain", llama_copy, "--set", "longest_block=4", status=2).stderr
    assert "longest_block cannot be given" in said
    with pytest.raises(ValueError, match="longest_block is not a setting"):
        package.Model(llama_copy, settings={"longest_block": 4})


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"logit_gain": 2.0}, "logit_gain"),
        ({"use_rope": False}, "use_rope"),
        ({"sliding_window": 5}, "sliding_window"),
        ({"hidden_act": "xielu"}, "xielu"),
        (rotation("linear", factor=2.0, alpha=3.0), "rope_parameters.alpha"),
        (rotation("dynamic", factor=2.0) | {"max_position_embeddings": 8}, "dynamic"),
        (LONGROPE | {"head_dim": 12}, "long_factor"),
    ],
)
def test_a_setting_that_is_not_honoured_is_named(logosc, llama_copy, settings, name):
    change_json(llama_copy / "config.json", **settings)
    assert name in logosc("check", llama_copy, "--context", 20, status=1).stderr.splitlines()[0]


def test_the_error_gives_both_ways_past_an_unread_setting(logosc, root, llama_copy, tmp_path):
    change_json(llama_copy / "config.json", origin={"lab": "ours"}, unset=None)
    words = logosc("check", llama_copy, status=1).stderr.split("help:")[1].split("`")
    sentence, option = words[1], words[3]
    logosc("check", llama_copy, *option.split())
    program = (root / "stdlib/models/llama.lg").read_text()
    (tmp_path / "own.lg").write_text(program.replace("## Main\n", f"## Main\n    {sentence}\n"))
    logosc("check", llama_copy, "--program", tmp_path / "own.lg")
    assert "E0710" in logosc("check", llama_copy, "--set", "orign=null", status=1).stderr


def test_a_nested_setting_is_named_in_full(logosc, family, tmp_path):
    folder = shutil.copytree(family("gemma3"), tmp_path / "gemma3")
    nested = json.loads((folder / "config.json").read_text())["text_config"]
    change_json(folder / "config.json", text_config=nested | {"logit_gain": 2})
    assert '"text_config.logit_gain"' in logosc("check", folder, status=1).stderr


DEEPSEEK = {"aux_loss_alpha": 0.001, "ep_size": 1, "moe_layer_freq": 1, "seq_aux": True}
DEEPSEEK3 = DEEPSEEK | {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}
PUBLISHED = {
    "granite": {"_name_or_path": "granite", "torch_dtype": "bfloat16", "unsloth_fixed": True},
    "qwen3_moe": {"max_window_layers": 48, "sliding_window": 4096, "use_qk_norm": True},
    "gemma2": {"cache_implementation": "hybrid", "hidden_act": "gelu", "sliding_window_size": 5},
    "gemma3_text": {"rope_local_base_freq": 10000, "rope_theta": 1000000, "rope_scaling": None},
    "deepseek_v2": DEEPSEEK | {"scoring_func": "softmax", "n_group": 1, "topk_group": 1},
    "deepseek_v3": DEEPSEEK3 | {"num_nextn_predict_layers": 1, "auto_map": {"AutoConfig": "a.B"}},
    "deepseek_v32": DEEPSEEK3,
    "qwen3_next": {"use_sliding_window": False, "full_attention_interval": 2},
    "qwen3_5_text": {"attn_output_gate": True, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}
    | rotation("default", mrope_section=[1, 1, 1], mrope_interleaved=True),
    "mamba2": {"norm_before_gate": True, "rms_norm": True, "intermediate_size": 42},
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_further_keys_of_published_models_are_accepted(logosc, family, tmp_path, name):
    folder = shutil.copytree(family(name), tmp_path / name)
    change_json(folder / "config.json", **PUBLISHED[name])
    logosc("check", folder)


def test_a_family_gives_the_default_context(llama_copy, checkpoint):
    config = json.loads((llama_copy / "config.json").read_text())
    del config["max_position_embeddings"]
    (llama_copy / "config.json").write_text(json.dumps(config))
    assert package.Model(llama_copy, target="reference").context == 2048
    assert package.Model(checkpoint("gpt2"), target="reference").context == 48


def test_a_family_says_where_its_trained_length_is(family, tmp_path):
    folder = shutil.copytree(family("gemma3"), tmp_path / "gemma3")
    change_json(folder / "config.json", max_position_embeddings=9)  # text_config has 64.
    assert package.Model(folder, target="reference").context == 64


# Weights


@pytest.mark.parametrize("name", ["gemma2", "qwen3_next_otherwise_joined_bf16", "mamba2"])
def test_a_decoder_may_be_saved_alone(family, tmp_path, assert_matches, name):
    whole = test_models.load(family(name, tie_word_embeddings=True))
    whole.base_model.save_pretrained(tmp_path / "alone")
    assert_matches(tmp_path / "alone", *QUICK, tokens=TOKENS[:6])


def test_a_tied_table_may_be_stored_as_the_head(llama_copy, assert_matches):
    change_json(llama_copy / "config.json", tie_word_embeddings=True)
    change_weights(llama_copy, lambda all: {k: v for k, v in all.items() if "embed" not in k})
    assert_matches(llama_copy, *QUICK)


@pytest.mark.parametrize("logit", [-15, -46])
def test_tiny_sigmoids_are_renormalized(family, tmp_path, assert_matches, logit):
    def lower_the_router(weights):
        # After the norm, this column is about the square root of the width.
        weights["model.embed_tokens.weight"][:, 3] = 200
        weights["model.layers.1.post_attention_layernorm.weight"][3] = 1
        weights["model.layers.1.mlp.gate.weight"][:, 3] = logit / 60**0.5
        return weights

    folder = shutil.copytree(family("deepseek_v3"), tmp_path / "quiet")
    change_weights(folder, lower_the_router)
    assert_matches(folder, tokens=TOKENS[:8])


def test_experts_take_any_activation(family, assert_matches):
    assert_matches(family("qwen3_moe", hidden_act="gelu"), tokens=TOKENS[:8])


def test_logits_that_are_not_finite_are_an_error(logosc, llama_copy):
    def outgrow_f16(weights):
        weights["model.layers.1.self_attn.v_proj.weight"] *= 1e7
        return weights

    change_weights(llama_copy, outgrow_f16)
    for words in (["score", "--tokens", "1,2,3"], ["generate", "--prompt", "abc"]):
        done = logosc(words[0], llama_copy, *words[1:], "--cache", "f16", *QUICK, status=1)
        assert not done.stdout and "NaN or infinite" in done.stderr
    with pytest.raises(package.Error, match="NaN or infinite"):
        package.Model(llama_copy, cache_as="f16", target="reference").logits([1, 2, 3])


@pytest.mark.parametrize("options", [[], ["--top-k=5"], ["--temperature=1"]])
def test_an_infinite_logit_is_not_chosen(logosc, llama_copy, options):
    def overflow(weights):
        weights["lm_head.weight"][[8, 9]] = 0
        weights["lm_head.weight"][[8, 9], 0] = [np.inf, -np.inf]
        return weights

    change_weights(llama_copy, overflow)
    done = logosc("generate", llama_copy, "--prompt=a", *options, status=1)
    assert "NaN or infinite" in done.stderr


# generation_config.json


@pytest.fixture
def tokens_of(logosc):
    def run(model, *options, prompt="Hello"):
        done = logosc("generate", model, "--prompt", prompt, "--seed=3", "--json", *QUICK, *options)
        return json.loads(done.stdout)["continuations"][0]["tokens"]

    return run


@pytest.mark.parametrize(
    ("keys", "given", "meaning"),
    [
        ({"do_sample": True, "temperature": 9}, "", "--top-k=50 --temperature=9"),
        ({"do_sample": True, "top_k": 0, "min_p": 0.2}, "", "--min-p=0.2"),
        ({"do_sample": True, "top_k": 4, "top_p": 0.7}, "--top-k=0", "--top-p=0.7"),
        ({"do_sample": True, "typical_p": 0.5}, "--temperature=0", ""),
        ({"temperature": 3.0, "top_k": 4, "num_beams": 1, "suppress_tokens": []}, "", ""),
        ({"top_k": 4}, "--temperature=3", "--temperature=3 --top-k=4"),
        ({"repetition_penalty": 4.0}, "", "--repetition-penalty=4"),
        ({"max_new_tokens": None, "max_length": 9}, "", "--max-tokens=4"),
    ],
)
def test_generation_settings_are_the_options_defaults(llama_copy, tokens_of, keys, given, meaning):
    change_json(llama_copy / "generation_config.json", **{"max_new_tokens": 12} | keys)
    limit = [] if "max-tokens" in meaning else ["--max-tokens=12"]
    plain = tokens_of(llama_copy, "--ignore-generation-config", *limit, *meaning.split())
    assert tokens_of(llama_copy, *given.split()) == plain


def test_python_and_an_older_config_json_give_the_same_defaults(llama_copy, tokens_of):
    (llama_copy / "generation_config.json").unlink()
    change_json(llama_copy / "config.json", do_sample=True, top_k=7, max_new_tokens=9)
    reply = package.Model(llama_copy, target="reference").stream("Hello", seed=3)
    "".join(reply)
    assert reply.tokens == tokens_of(llama_copy) == tokens_of(llama_copy, "--top-k=7")
    assert reply.tokens != tokens_of(llama_copy, "--temperature=0")


@pytest.mark.parametrize(
    "keys",
    [
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": [5]},
        {"forced_eos_token_id": 0},
        {"num_beams": 4},
        {"typical_p": 0.9, "do_sample": True},
        {"top_p": 1.5, "do_sample": True},
        {"max_length": 2},
    ],
    ids=str,
)
def test_other_generation_settings_are_refused(logosc, llama_copy, keys):
    change_json(llama_copy / "generation_config.json", **keys)
    name = next(iter(keys))
    assert name in logosc("generate", llama_copy, "--prompt=abc", status=1).stderr
    with pytest.raises(package.Error, match=name):
        package.Model(llama_copy, target="reference").generate("abc")
    model = package.Model(llama_copy, target="reference", ignore_generation_config=True)
    model.generate("abc", max_tokens=1)


def test_a_prompt_gets_one_start_token(llama_copy, tokens_of):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
    tokenizer.save(str(llama_copy / "tokenizer.json"))
    spelled, plain = (tokens_of(llama_copy, "--max-tokens=9", prompt=p) for p in ("<s>Hi", "Hi"))
    assert spelled == plain
    model = package.Model(llama_copy, target="reference")
    assert (len(model.logits("<s>Hi")), len(model.encode("<s>Hi"))) == (3, 4)


# GGUF


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("llama", {"rope.scaling.factor": 0.0, "rope.scaling.attn_factor": 1.0, "vocab_size": 259}),
        ("llama", {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}),
        ("llama_biases", {"rope.scaling.factor": None, "rope.scale_linear": 2.5}),
    ],
    ids=str,
)
def test_a_gguf_key_means_what_it_does_in_llama_cpp(logits_of, tmp_path, name, keys):
    model, usual, tensors = test_gguf.tiny(name)
    kind = model.config.model_type
    keys = usual | {f"{kind}.{key}": value for key, value in keys.items()}
    keys = {key: value for key, value in keys.items() if value is not None}
    # It has no extension, as in Ollama's store.
    file = test_gguf.write_gguf(tmp_path / "blob", kind, keys, tensors)
    assert_close(logits_of(file, TOKENS[:9], *QUICK), test_gguf.expected_logits(name, TOKENS[:9]))


def test_a_gguf_files_gain_multiplies_the_rotation(logits_of, tmp_path, monkeypatch):
    file = test_gguf.write_tiny(tmp_path, "llama", {"llama.rope.scaling.attn_factor": 1.5})
    monkeypatch.setattr(test_gguf.tiny("llama")[0].model.rotary_emb, "attention_scaling", 1.5)
    expected = test_gguf.expected_logits("llama", TOKENS[:9])
    assert_close(logits_of(file, TOKENS[:9], *QUICK), expected)


def test_a_gguf_file_gives_sampling_defaults(tmp_path, tokens_of):
    keys = test_gguf.tokenizer_keys(byte_tokenizer())
    keys |= {"general.sampling.temp": 2.0, "general.sampling.top_k": 9}
    words = [test_gguf.write_tiny(tmp_path, "qwen3", keys), "--max-tokens=5"]
    options = ["--ignore-generation-config", "--temperature=2", "--top-k=9"]
    assert tokens_of(*words) == tokens_of(*words, *options) != tokens_of(*words, options[0])


def test_a_split_gguf_model_is_read_from_its_first_part(logosc, logits_of, tmp_path):
    _, keys, tensors = test_gguf.tiny("qwen3")
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "qwen3", split_max_tensors=10)
    test_gguf.fill_and_write(writer, keys, tensors)
    first, second, third = sorted(tmp_path.glob("m-*.gguf"))
    expected = test_gguf.expected_logits("qwen3", TOKENS[:5])
    assert_close(logits_of(first, TOKENS[:5], *QUICK), expected)
    assert "00001-of-00003" in logosc("check", second, status=1).stderr
    third.unlink()
    assert f"{third.name}: this part" in logosc("check", first, status=1).stderr
