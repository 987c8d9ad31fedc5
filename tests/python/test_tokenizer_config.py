"""The files beside tokenizer.json, against transformers' AutoTokenizer."""

import json

import pytest
from test_models import byte_tokenizer
from tokenizers import Tokenizer, models, normalizers
from transformers import AutoTokenizer

TEXT = "one <a> two<b>  <c> three<end>!"
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}


def listed(**flags):
    return {"special": False, "normalized": False} | flags


CASES = {
    "listed": {
        "added_tokens_decoder": {
            "256": listed(content="<a>", special=True, rstrip=True),
            "257": listed(content="<b>"),
            "1000": listed(content="<c>", lstrip=True),
        }
    },
    "roles": {"pad_token": "<b>", "eos_token": "<end>", "bos_token": "!", "image_token": "<c>"},
    "extra": {"additional_special_tokens": ["<c>", "<b>"], "add_bos_token": True},
    "gpt2 with a space": {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True},
    "qwen2": {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": {},
        "eos_token": "<end>",
    },
}


def assert_agrees(logosc, folder, text=TEXT):
    (folder / "text").write_text(text)
    peer = AutoTokenizer.from_pretrained(folder)
    ids = ",".join(map(str, peer.encode(text)))
    assert logosc("tokenize", folder, "--text", folder / "text").stdout.strip() == ids
    assert logosc("tokenize", folder, "--decode", ids).stdout == peer.decode(peer.encode(text))


def save(folder, tokenizer, **files):
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))


@pytest.mark.parametrize("name", CASES)
def test_a_key_changes_the_tokenizer(logosc, tmp_path, name):
    tokenizer = byte_tokenizer()
    if name == "listed" or "with" in name:
        tokenizer.add_special_tokens(["<a>"])
    save(tmp_path, tokenizer, tokenizer_config=PLAIN | CASES[name])
    assert_agrees(logosc, tmp_path)


def test_older_files_add_tokens(logosc, tmp_path):
    older = {"added_tokens": {"<c>": 257, "<b>": 256}, "special_tokens_map": {"eos_token": "<end>"}}
    save(tmp_path, byte_tokenizer(), tokenizer_config=PLAIN, **older)
    assert_agrees(logosc, tmp_path)


@pytest.mark.parametrize("keys", [{}, {"legacy": True}, {"add_prefix_space": False}], ids=str)
def test_llamas_class_decides_on_leading_spaces(logosc, tmp_path, keys):
    spellings = ["<unk>", "<s>", "</s>", "▁", "a", "b", "▁a"]
    vocabulary = {spelling: id for id, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.add_special_tokens(spellings[:3])
    save(tmp_path, tokenizer, tokenizer_config={"tokenizer_class": "LlamaTokenizer"} | keys)
    for text in ("a b</s>a", " a</s> b"):
        assert_agrees(logosc, tmp_path, text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"split_special_tokens": True}, "split_special_tokens"),
        ({"added_tokens_decoder": {"256": listed(content="<a>", single_word=True)}}, "single_word"),
        ({"added_tokens_decoder": {"256": 7}}, "tokenizer_config.json"),
    ],
)
def test_other_keys_are_refused(logosc, tmp_path, keys, message):
    save(tmp_path, byte_tokenizer(), tokenizer_config=keys)
    assert message in logosc("tokenize", tmp_path, "--decode", 1, status=1).stderr
