"""Our tokenizer against Hugging Face's, on small tokenizers that are trained here."""

import json
import random
import re
import string

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

FRAGMENTS = [
    *["the", " the", "sky", " is", "Blue", "tensor", "don't", "I'LL", "we'Re", "'ſ", "wholeword"],
    *[" ", "  ", "   ", "\t", "\n", "\n\n", "\r\n", "\r", " \n ", "\x0b", "\x0c", "\x00", "\x1c"],
    *["\x85", "\xa0", "\xad", "\u180e", "\u200b", "\u2028", "\u3000", "\ufeff", "\ufffd"],
    *["0", "7", "42", "1234567", "3.14", "²", "½", "Ⅷ", "٣٤", "१२३"],
    *[".", "...", "?!", "--", "_", "$", "(", '"', "“", "\\", "{}", "<|", "|>", "<|end"],
    *["é", "e\u0301", "\u212b", "ﬁ", "ß", "İ", "ǅ", "\u1112\u1161\u11ab", "한글", "日本語", "ｶﾞ"],
    *["Привет", "مرحبا", "हिन्दी", "ไทย", "😀", "👩\u200d👩\u200d👧", "🇫🇷", "𝒳", "\U0010ffff"],
]
SPECIAL = ["<|start|>", "<|end|>", "<|end|>!"]
ADDED = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("한국", normalized=True),
]


def words(digits, marks=""):
    """The pattern of Llama 3 and Qwen, which differ in their digits and combining marks."""
    return Regex(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[\p{{L}}{marks}]+|{digits}"
        rf"| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def then_bytes(*splits):
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def isolating(*patterns):
    return [pre.Split(Regex(pattern), "isolated") for pattern in patterns]


# DeepSeek-V2 lists the letters of many more scripts.
DEEPSEEK2 = isolating(
    "[\r\n]",
    r"\s?[A-Za-zµÀ-ÖØ-öø-ƺА-я𐐀-𐑏]+",
    "\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+",
    r"\s+$",
    "[一-龥\u0800-一가-\ud7ff]+",
)
DEEPSEEK3 = isolating(
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    f"[{re.escape(string.punctuation)}][A-Za-z]+"
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)

STYLES = {
    "gpt2": (None, pre.ByteLevel(add_prefix_space=False)),
    "smollm2": (None, pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])),
    "llama3": (None, then_bytes(pre.Split(words(r"\p{N}{1,3}"), "isolated"))),
    "qwen": (normalizers.NFC(), then_bytes(pre.Split(words(r"\p{N}"), "isolated"))),
    "qwen35": (normalizers.NFC(), then_bytes(pre.Split(words(r"\p{N}", r"\p{M}"), "isolated"))),
    "granite4": (None, then_bytes(pre.Split(words(r"\p{N}{1,3}"), "removed", invert=True))),
    "deepseek2": (normalizers.Sequence([]), then_bytes(*DEEPSEEK2, pre.Digits(True))),
    "deepseek3": (normalizers.Sequence([]), then_bytes(*DEEPSEEK3)),
    "merged": (
        normalizers.Replace("sky", "s k y"),
        then_bytes(pre.Split(" ", "merged_with_next"), pre.Split(".", "merged_with_previous")),
    ),
    "inverted": (normalizers.NFKD(), then_bytes(pre.Split(Regex(r"\S+"), "removed", invert=True))),
    "prefix_space": (
        normalizers.Sequence([normalizers.NFD(), normalizers.NFKC()]),
        pre.Sequence([pre.Digits(False), pre.ByteLevel(add_prefix_space=True)]),
    ),
}


def random_text(seed, fragments, count):
    return "".join(random.Random(seed).choices(fragments, k=count))


def train(style):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = STYLES[style]
    tokenizer.decoder = decoders.ByteLevel()
    # SmolLM2's vocabulary lacks some bytes.
    alphabet = [] if style == "smollm2" else pre.ByteLevel.alphabet()
    trainer = BpeTrainer(
        vocab_size=900, initial_alphabet=alphabet, special_tokens=SPECIAL, show_progress=False
    )
    seen = [fragment for fragment in FRAGMENTS if fragment not in ("\x1c", "wholeword")]
    tokenizer.train_from_iterator([random_text(0, seen, 8000)], trainer)
    if style == "llama3":
        start = processors.TemplateProcessing("<|start|> $A", special_tokens=[("<|start|>", 0)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), start])
    return json.loads(tokenizer.to_str())


@pytest.fixture(scope="module", params=STYLES)
def model(request, tmp_path_factory):
    """A folder with a tokenizer.json, and that tokenizer."""
    description = train(request.param)
    bpe = description["model"]
    bpe["vocab"]["wholeword"] = len(bpe["vocab"])  # No merge leads to it.
    bpe["ignore_merges"] = request.param == "llama3"
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_tokens(ADDED)

    description = json.loads(tokenizer.to_str())
    if request.param == "gpt2":
        description["model"]["merges"] = [" ".join(pair) for pair in bpe["merges"]]
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return folder, tokenizer


def check_ids(logosc, model, text, tmp_path):
    folder, tokenizer = model
    (tmp_path / "text").write_bytes(text.encode())
    printed = logosc("tokenize", folder, "--text", tmp_path / "text").stdout.strip()
    assert [int(word) for word in printed.split(",")] == tokenizer.encode(text).ids


def test_awkward_text(logosc, model, tmp_path):
    added = [token.content for token in ADDED] + ["\u1112\u1161\u11ab국"]
    check_ids(logosc, model, "A" + random_text(1, FRAGMENTS + SPECIAL + added, 20000), tmp_path)


def test_long_runs(logosc, model, tmp_path):
    # The reference takes quadratic time over DeepSeek-V2's spaces, so that run is shorter.
    text = "the" * 30000 + " " * 8000 + "".join(run * 30000 for run in ["7", "\n", "?!"])
    check_ids(logosc, model, text, tmp_path)


def test_decoding_any_ids(logosc, model):
    """Random tokens cut characters apart, so this also checks where U+FFFD appears."""
    folder, tokenizer = model
    ids = random.Random(2).choices(range(tokenizer.get_vocab_size()), k=5000)
    printed = logosc("tokenize", folder, "--decode", ",".join(map(str, ids))).stdout
    expected = tokenizer.decode(ids, skip_special_tokens=False)
    assert printed.removesuffix("\n") == expected.removesuffix("\n")
