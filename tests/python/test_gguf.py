"""GGUF files that Python's `gguf` writes: against it, transformers and `tokenizers`."""

import json
import os
import random
import struct
import unicodedata
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import TokenType
from random_models import random_matrix
from safetensors.numpy import load_file
from test_models import STRETCHED, TOKENS, VOCABULARY, byte_tokenizer, randomize, rotation
from test_tokenizer import (
    FRAGMENTS,
    SPECIAL,
    STYLES,
    check_ids,
    isolating,
    random_text,
    then_bytes,
    train,
)
from tokenizers import AddedToken, Tokenizer, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import AutoConfig, AutoModelForCausalLM

FORMAT_NAMES = ["Q4_K", "Q6_K", "Q8_0", "Q5_K", "Q4_0", "BF16", "Q5_0", "F16", "F32"]
FORMATS = [Type[name] for name in FORMAT_NAMES]
RARER_FORMATS = [Type.Q4_1, Type.Q5_1, Type.Q3_K, Type.IQ4_NL, Type.IQ4_XS]


def write_gguf(path, architecture, keys, tensors):
    """`tensors` gives each name its stored form and its type."""
    fill_and_write(gguf.GGUFWriter(path, architecture), keys, tensors)
    return path


def fill_and_write(writer, keys, tensors):
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if "general.alignment" in keys:
        writer.data_alignment = keys["general.alignment"]
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def logits_of(logosc, tmp_path):
    def score(model, tokens, *options):
        output = tmp_path / "logits.safetensors"
        ids = ",".join(map(str, tokens))
        logosc("score", model, "--tokens", ids, "--output", output, *options)
        return load_file(output)["logits"]

    return score


# Formats

ROWS_OF_TABLE = """
## Main
    Let count be a size up to the setting "block".
    Let Tokens be a count by 1 input tensor of Int.
    Let Logits be rows Tokens of the weight "table".
    Output Logits.
"""


@pytest.mark.parametrize("kind", FORMATS + RARER_FORMATS, ids=lambda kind: kind.name)
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_format_decodes_as_in_python(logits_of, tmp_path, kind, target):
    table = random_matrix(np.random.default_rng(0), kind, 19, 768)
    keys = {"general.alignment": 128}
    model = write_gguf(tmp_path / "Table.GGUF", "table", keys, {"table": (table, kind)})
    (tmp_path / "rows.lg").write_text(ROWS_OF_TABLE)
    found = logits_of(model, range(19), "--program", tmp_path / "rows.lg", "--target", target)
    np.testing.assert_allclose(found, gguf.dequantize(table, kind), rtol=0, atol=2e-8)


# Models

SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 36,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
}
LLAMA3 = rotation("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED)
CONFIGS = {
    "llama": SIZES | LLAMA3 | {"model_type": "llama", "tie_word_embeddings": True},
    "llama_biases": SIZES
    | rotation("linear", factor=2.5)
    | {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "intermediate_size": 96},
    "qwen3": SIZES | rotation("yarn", **STRETCHED) | {"model_type": "qwen3"},
}


def keys_of(config):
    rope = config.rope_parameters
    keys = {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.dimension_count": config.head_dim,
        "rope.freq_base": rope["rope_theta"],
    }
    if rope["rope_type"] != "llama3":
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "yarn":
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    return {f"{config.model_type}.{key}": value for key, value in keys.items()}


def paired(rows, head):
    """Row i of a head and row i + head / 2 become neighbours."""
    order = np.arange(len(rows)).reshape(-1, 2, head // 2).transpose(0, 2, 1)
    return rows[order.ravel()]


def store_weights(model):
    """Gives the matrices each format in turn, and the model what those decode to."""
    config, rng, tensors = model.config, np.random.default_rng(0), {}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], 2)
    formats = FORMATS * 3
    for name, weight in model.named_parameters():
        data, kind = weight.detach().numpy(), Type.F32
        if weight.dim() == 2:
            kind = next(each for each in formats if fits(each, weight.shape[1]))
            formats.remove(kind)
            data = random_matrix(rng, kind, *weight.shape, spread=0.07)
            weight.data = torch.tensor(gguf.dequantize(data, kind))
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            data = paired(data, config.head_dim)
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = (data, kind)
    if config.rope_parameters["rope_type"] == "llama3":
        pairs = np.arange(0, config.head_dim, 2) / config.head_dim
        plain = config.rope_parameters["rope_theta"] ** -pairs
        divisors = plain / model.model.rotary_emb.inv_freq.numpy()
        tensors["rope_freqs.weight"] = (divisors.astype(np.float32), Type.F32)
    return tensors


def fits(kind, columns):
    return columns % gguf.GGML_QUANT_SIZES[kind][0] == 0


@cache
def tiny(name):
    """A model in transformers, and its keys and tensors in GGUF."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(**CONFIGS[name], vocab_size=VOCABULARY)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    randomize(model)
    return model, keys_of(config), store_weights(model)


def write_tiny(folder, name, more_keys=None):
    model, keys, tensors = tiny(name)
    keys = keys | (more_keys or {})
    return write_gguf(folder / "tiny.gguf", model.config.model_type, keys, tensors)


def expected_logits(name, tokens):
    with torch.inference_mode():
        return tiny(name)[0](torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(("target", "chunks"), [("cpu", [64, 9, 1]), ("reference", [36])])
def test_logits_match_the_decoded_weights(logits_of, tmp_path, name, target, chunks):
    assert {kind for _, kind in tiny(name)[2].values()} == set(FORMATS)
    model, expected = write_tiny(tmp_path, name), expected_logits(name, TOKENS)
    for chunk in chunks:
        found = logits_of(model, TOKENS, "--target", target, "--chunk", chunk)
        assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("rope.dimension_count", 24, "rope.dimension_count"),
        ("rope.scaling.type", "longrope", "longrope"),
        ("attention.clamp_kqv", 8.0, "clamp_kqv"),
        ("attention.sliding_window", 8, "sliding_window"),
        ("attention.causal", False, "causal"),
        ("attention.key_length", 9, "heads of an even width"),
        ("attention.key_length", 0, "heads of an even width"),
        ("block_count", 1, "model.layers.1."),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused(logosc, tmp_path, key, value, message):
    model = write_tiny(tmp_path, "llama", {f"llama.{key}": value})
    assert message in logosc("check", model, status=1).stderr


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_any_program_sees_a_llamas_rows_in_hugging_faces_order(logits_of, tmp_path, target):
    keys = tiny("llama")[0].model.layers[0].self_attn.k_proj.weight.detach().numpy()
    stored = {"blk.0.attn_k.weight": tiny("llama")[2]["blk.0.attn_k.weight"]}
    model = write_gguf(tmp_path / "k.gguf", "llama", {"llama.attention.key_length": 36}, stored)
    (tmp_path / "rows.lg").write_text("""## Use "layers"
## Main
    Ignore the settings ["head_dim"].
    Let count be a size up to the setting "block".
    Let Tokens be a count by 1 input tensor of Int.
    Let name be "model.layers.0.self_attn.k_proj".
    Let W be the weight "{name}.weight".
    Let Outputs be the numbers from 2 to 72 of Int.
    Let Logits be linear_part(rows Tokens of W, name, 72, false, Outputs) + W[2, 1].
    Output Logits.
""")
    found = logits_of(model, range(40), "--program", tmp_path / "rows.lg", "--target", target)
    np.testing.assert_allclose(found, keys[:40] @ keys[1:].T + keys[1, 0], atol=1e-5)


def test_llamas_program_refuses_a_file_whose_row_order_is_unknown(logosc, root, tmp_path):
    model = write_gguf(tmp_path / "other.gguf", "internlm2", {}, {})
    done = logosc("check", model, "--program", root / "stdlib/models/llama.lg", status=1)
    assert "internlm2 is not read from GGUF files" in done.stderr


@pytest.mark.parametrize("family", ["rwkv7", "parts/sizes"])
def test_other_families_are_refused(logosc, tmp_path, family):
    model = write_gguf(tmp_path / "other.gguf", family, {}, {})
    assert f'no program for the model_type "{family}"' in logosc("check", model, status=1).stderr


# Tokenizers

PRE_TOKENIZERS = {"gpt2": "gpt-2", "smollm2": "smollm", "llama3": "llama-bpe", "qwen": "qwen2"}
PRE_TOKENIZERS |= {"qwen35": "qwen35", "granite4": "dbrx", "deepseek3": "deepseek-v3"}


def cased_words(ending, digits):
    """The pattern of Mistral's Tekken and of GPT-4o, which differ in contractions and digits."""
    before, shared = r"[^\r\n\p{L}\p{N}]?", r"\p{Lm}\p{Lo}\p{M}"
    upper, lower = rf"[\p{{Lu}}\p{{Lt}}{shared}]", rf"[\p{{Ll}}{shared}]"
    words = f"{before}{upper}*{lower}+{ending}|{before}{upper}+{lower}*{ending}|{digits}"
    return then_bytes(*isolating(words + r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"))


GPT2_WORDS = pre.ByteLevel(add_prefix_space=False)
FALCON = [pre.Punctuation("contiguous"), GPT2_WORDS, pre.Digits(False), *isolating("[0-9]{3}")]
# By their names in a GGUF file.
MORE_STYLES = {
    "olmo": (normalizers.NFC(), GPT2_WORDS),
    "falcon": (None, pre.Sequence(FALCON)),
    "glm4": STYLES["llama3"],
    "tekken": (None, cased_words("", r"\p{N}")),
    "gpt-4o": (None, cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")),
    "deepseek-llm": STYLES["deepseek2"],
}
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def tokenizer_keys(tokenizer, **more):
    types = [TokenType.NORMAL] * tokenizer.get_vocab_size()
    for id, added in tokenizer.get_added_tokens_decoder().items():
        types[id] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    merges = [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
    keys = {
        "model": "gpt2",
        "tokens": [*map(tokenizer.id_to_token, range(len(types))), "[PAD]"],
        "token_type": [*map(int, types), int(TokenType.UNUSED)],
        "merges": merges,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | more).items() if value != []}


@pytest.mark.parametrize("style", [*PRE_TOKENIZERS, *MORE_STYLES])
def test_the_tokenizer_is_the_one_that_was_converted(logosc, tmp_path, monkeypatch, style):
    if style in MORE_STYLES:
        monkeypatch.setitem(STYLES, style, MORE_STYLES[style])
    description = train(style)
    bpe = description["model"]
    bpe["vocab"]["wholeword"] = len(bpe["vocab"])  # No merge leads to it.
    bpe["ignore_merges"] = style in ["llama3", "glm4", "tekken", "gpt-4o"]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_tokens([AddedToken("<a thought>", normalized=False)])
    keys = tokenizer_keys(tokenizer, pre=PRE_TOKENIZERS.get(style, style), bos_token_id=0)
    if style == "tekken":
        keys["tokenizer.ggml.add_bos_token"] = False
    model = write_gguf(tmp_path / "words.gguf", "llama", keys, {})

    fragments = [*FRAGMENTS, *SPECIAL, "<a thought>", "[PAD]", "/", "camelCase", "HTML's"]
    if style == "deepseek-llm":
        fragments.remove("ǅ")  # Its pattern here lists fewer letters than the real one.
        fragments.remove("ﬁ")
        fragments.remove("\u212b")
    text = random_text(1, fragments, 20000)
    check_ids(logosc, (model, tokenizer), "A" + text, tmp_path)
    ids = random.Random(2).choices(range(tokenizer.get_vocab_size()), k=5000)
    printed = logosc("tokenize", model, "--decode", ",".join(map(str, ids))).stdout
    assert printed == tokenizer.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "t5"}, 'tokenizer model "t5" is not supported'),
        ({"model": []}, "holds no tokenizer"),
        ({"pre": "kimi-k2"}, 'pre-tokenizer "kimi-k2" is not supported'),
        ({"merges": ["a b"]}, 'needs the token "ab"'),
        ({"merges": [7]}, "tokenizer.ggml.merges holds a value of the wrong type"),
        ({"token_type": [1]}, "257 tokens, but 1 types"),
        ({"add_bos_token": True}, "bos_token_id"),
        ({"add_bos_token": True, "bos_token_id": 257}, "bos_token_id 257, which is no token"),
    ],
)
def test_other_tokenizers_are_refused(logosc, tmp_path, keys, message):
    keys = tokenizer_keys(byte_tokenizer(), **keys)
    model = write_gguf(tmp_path / "words.gguf", "llama", keys, {})
    (tmp_path / "text").write_text("ab")
    refusal = logosc("tokenize", model, "--text", tmp_path / "text", status=1).stderr
    assert "words.gguf: " in refusal and message in refusal


def published_vocabularies():
    folder = Path(os.environ.get("LOGOS_LLAMA_CPP", "/nonexistent")) / "models"
    files = [file.with_suffix("") for file in sorted(folder.glob("ggml-vocab-*.gguf.out"))]
    return [file for file in files if "bert" not in file.name and "gemma-4" not in file.name]


@pytest.mark.parametrize("file", published_vocabularies(), ids=lambda file: file.stem)
def test_a_published_vocabulary_gives_llama_cpps_ids(logosc, tmp_path, file):
    """It runs if LOGOS_LLAMA_CPP names a checkout of llama.cpp."""

    def ids_of(text):
        (tmp_path / "text").write_bytes(text.encode())
        return (
            logosc("tokenize", file, "--text", tmp_path / "text").stdout.replace(",", " ").split()
        )

    texts = Path(f"{file}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    start = ids_of("")
    for text, ids in zip(texts, Path(f"{file}.out").read_text().splitlines(), strict=True):
        # Qwen's own tokenizer composes characters, and llama.cpp does not.
        if "qwen" not in file.name or unicodedata.is_normalized("NFC", text):
            assert ids_of(text) == start + ids.split()


@pytest.mark.parametrize(
    ("controls", "ends"),
    [(["<|end|>"], True), (["<|end|>", "<|return|>"], False), (["<|call|>"], True)],
    ids=str,
)
def test_a_control_token_may_end_a_reply(logosc, tmp_path, controls, ends):
    """The first of `controls` takes the place of the reply's first token."""
    tokenizer = byte_tokenizer()
    first = int(expected_logits("qwen3", tokenizer.encode("Hi").ids)[-1].argmax())
    keys = tokenizer_keys(tokenizer)
    for id, spelling in zip([first, 256], controls, strict=False):
        keys["tokenizer.ggml.tokens"][id] = spelling
        keys["tokenizer.ggml.token_type"][id] = int(TokenType.CONTROL)
    words = ["--prompt", "Hi", "--max-tokens", 2, "--target", "reference"]
    assert (logosc("generate", write_tiny(tmp_path, "qwen3", keys), *words).stdout == "") == ends


def test_a_chat_uses_the_files_template_and_end_token(logosc, tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    prompt = tokenizer.encode("<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n").ids
    reply = []
    for _ in range(6):
        reply.append(int(expected_logits("qwen3", prompt + reply)[-1].argmax()))
    keys = tokenizer_keys(tokenizer, eos_token_id=reply[-1]) | {"tokenizer.chat_template": CHATML}
    done = logosc("generate", write_tiny(tmp_path, "qwen3", keys), "--chat", "--prompt", "Hi")
    assert done.stdout and done.stdout == tokenizer.decode(reply[: reply.index(reply[-1])])


# Broken files


def raw_file(shape=(64, 2), kind=Type.Q8_0, offset=0, version=3, tensors=1, data=136):
    def text(words):
        return struct.pack("<Q", len(words)) + words

    header = b"GGUF" + struct.pack("<IQQ", version, tensors, 1)
    header += text(b"general.architecture") + struct.pack("<I", 8) + text(b"llama")
    entry = text(b"odd.weight") + struct.pack(
        f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset
    )
    header += entry * min(tensors, 2)
    return header + bytes(-len(header) % 32 + data)


BROKEN = {
    "is empty": b"",
    "is not a GGUF file": b"ggml",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "GGUF version 1": raw_file(version=1),
    "big-endian": raw_file(version=3 << 24),
    "cut short within its header": raw_file(tensors=2**63),
    '"odd.weight" has the type IQ2_XS': raw_file(kind=Type.IQ2_XS),
    '"odd.weight" has the type number 999': raw_file(kind=999),
    '"odd.weight" has rows of 64, which q4_k': raw_file(kind=Type.Q4_K, shape=(64, 4), data=144),
    '"odd.weight" has the impossible shape': raw_file(shape=(2**32, 2**32)),
    '"odd.weight" has 5 dimensions': raw_file(shape=(32, 1, 1, 1, 1)),
    '"odd.weight" needs 136 bytes from offset 0': raw_file(data=135),
    f'"odd.weight" needs 136 bytes from offset {2**64 - 32}': raw_file(offset=2**64 - 32),
    '"odd.weight" is at offset 3': raw_file(offset=3, data=200),
    '"odd.weight" is there twice': raw_file(tensors=2),
    '"one.weight" and "odd.weight" overlap': raw_file(tensors=2).replace(b"odd", b"one", 1),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_refused(logosc, tmp_path, message):
    (tmp_path / "broken.gguf").write_bytes(BROKEN[message])
    refusal = logosc("check", tmp_path / "broken.gguf", status=1).stderr
    assert "broken.gguf" in refusal and message in refusal


def test_a_file_may_be_cut_anywhere(logosc, tmp_path):
    for length in range(4, len(raw_file()), 7):
        (tmp_path / "cut.gguf").write_bytes(raw_file()[:length])
        assert "cut short" in logosc("check", tmp_path / "cut.gguf", status=1).stderr
