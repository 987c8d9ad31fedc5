"""BPE over characters, from tokenizer.json and from GGUF, against Hugging Face's library."""

import functools
import json

import pytest
from gguf import TokenType
from test_gguf import write_gguf
from test_tokenizer import ADDED, FRAGMENTS, SPECIAL, check_ids, random_text
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
UNSEEN = ["😀", "日本語", "\r", "\r\n", "é", "e\u0301", "\x00", "हिन्दी"]
AWKWARD = [*FRAGMENTS, *SPECIAL, "▁", "▁▁", "<0x41>", "<unk>", *[token.content for token in ADDED]]

MARK = normalizers.Replace(" ", "▁")
UNMARK = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
STRIPPING = decoders.Sequence([*UNMARK, decoders.Strip(" ", left=1)])
STYLES = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), MARK]), None, STRIPPING),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), STRIPPING),
    "gemma": (MARK, pre.Split(" ", "merged_with_previous"), decoders.Sequence(UNMARK)),
    "words": (normalizers.NFKC(), pre.Metaspace(), decoders.Metaspace()),
    "unprefixed": (
        None,
        pre.Sequence([pre.Digits(True), pre.Metaspace(prepend_scheme="never")]),
        decoders.Metaspace(prepend_scheme="never"),
    ),
}


@functools.cache
def trained():
    """A vocabulary and its merges, which reach across spaces."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = MARK
    specials = [*SPECIAL, "<unk>", *BYTES]
    trainer = BpeTrainer(vocab_size=900, special_tokens=specials, show_progress=False)
    seen = [fragment for fragment in FRAGMENTS if fragment not in UNSEEN]
    tokenizer.train_from_iterator([random_text(seed, seen, 40) for seed in range(200)], trainer)
    bpe = json.loads(tokenizer.to_str())["model"]
    return bpe["vocab"], [tuple(pair) for pair in bpe["merges"]]


def make(style, vocab, merges, **options):
    options = {"byte_fallback": True, "fuse_unk": True} | options
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", **options))
    normalizer, pre_tokenizer, tokenizer.decoder = STYLES[style]
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.add_special_tokens([*SPECIAL, "<unk>"])
    start = [("<|start|>", 0)]
    tokenizer.post_processor = processors.TemplateProcessing("<|start|> $A", special_tokens=start)
    return tokenizer


def saved(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, tokenizer


@pytest.fixture(scope="module", params=STYLES)
def model(request, tmp_path_factory):
    tokenizer = make(request.param, *trained())
    tokenizer.add_tokens([*ADDED, AddedToken("\n\n", normalized=False)])
    return saved(tokenizer, tmp_path_factory.mktemp(request.param))


def check_text(logosc, model, ids):
    path, tokenizer = model
    printed = logosc("tokenize", path, "--decode", ",".join(map(str, ids))).stdout
    assert printed == tokenizer.decode(ids, skip_special_tokens=False)


def check_both_ways(logosc, model, text, tmp_path):
    check_ids(logosc, model, text, tmp_path)
    check_text(logosc, model, model[1].encode(text, add_special_tokens=False).ids)


def test_awkward_text(logosc, model, tmp_path):
    check_both_ways(logosc, model, "A" + random_text(1, AWKWARD, 5000), tmp_path)


@pytest.mark.parametrize("text", ["the", " the", "  the ", "<|end|>the", "\n\nthe", "😀", " "])
def test_the_start_of_a_text(logosc, model, tmp_path, text):
    check_both_ways(logosc, model, text, tmp_path)


def test_long_runs(logosc, model, tmp_path):
    check_ids(logosc, model, "".join(run * 30000 for run in ["the", "日本語", " "]), tmp_path)


@pytest.mark.parametrize("fuse_unk", [False, True])
@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unknown_characters(logosc, tmp_path, byte_fallback, fuse_unk):
    vocab, merges = trained()
    vocab = {"?" * 9 if token == "<0xE6>" else token: id for token, id in vocab.items()}
    tokenizer = make("llama2", vocab, merges, byte_fallback=byte_fallback, fuse_unk=fuse_unk)
    text = random_text(3, [*UNSEEN, "the", " "], 500)
    check_ids(logosc, saved(tokenizer, tmp_path), text, tmp_path)


def scored_keys(vocab, **more):
    """A token that was learned earlier has a higher score."""
    tokens = sorted(vocab, key=vocab.get)
    kinds = dict.fromkeys(SPECIAL, TokenType.CONTROL) | dict.fromkeys(BYTES, TokenType.BYTE)
    kinds["<unk>"] = TokenType.UNKNOWN
    keys = {
        "model": "llama",
        "tokens": tokens,
        "scores": [-float(id) for id in range(len(tokens))],
        "token_type": [int(kinds.get(token, TokenType.NORMAL)) for token in tokens],
        "bos_token_id": 0,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | more).items()}


@pytest.mark.parametrize(
    ("style", "keys"), [("llama2", {}), ("gemma", {"add_space_prefix": False})]
)
def test_scores_in_a_gguf_file(logosc, tmp_path, style, keys):
    vocab, _ = trained()
    pairs = [(token[:at], token[at:]) for token in vocab for at in range(1, len(token))]
    merges = [pair for pair in pairs if pair[0] in vocab and pair[1] in vocab]
    merges.sort(key=lambda pair: vocab["".join(pair)])
    path = write_gguf(tmp_path / "words.gguf", "llama", scored_keys(vocab, **keys), {})
    text = "A" + random_text(1, AWKWARD, 5000)
    check_both_ways(logosc, (path, make(style, vocab, merges)), text, tmp_path)


def test_phi3s_markers_take_the_space_after_them(logosc, tmp_path):
    vocab, _ = trained()
    pairs = [(token[:at], token[at:]) for token in vocab for at in range(1, len(token))]
    merges = [pair for pair in pairs if pair[0] in vocab and pair[1] in vocab]
    tokenizer = make("llama2", vocab, sorted(merges, key=lambda pair: vocab["".join(pair)]))
    markers = [*SPECIAL, "<|placeholder1|>"]
    tokenizer.add_special_tokens([AddedToken(text, rstrip=True, special=True) for text in markers])
    keys = scored_keys(vocab | {markers[-1]: len(vocab)})
    keys["tokenizer.ggml.token_type"][-1] = int(TokenType.CONTROL)
    path = write_gguf(tmp_path / "words.gguf", "phi3", keys, {})
    check_ids(logosc, (path, tokenizer), "A" + random_text(1, AWKWARD + markers, 5000), tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scores": [0.0]}, "tokens, but 1 scores"),
        ({"remove_extra_whitespaces": True}, "remove_extra_whitespaces is not supported"),
    ],
)
def test_other_scored_tokenizers_are_refused(logosc, tmp_path, keys, message):
    path = write_gguf(tmp_path / "words.gguf", "llama", scored_keys(trained()[0], **keys), {})
    assert message in logosc("tokenize", path, "--decode", "0", status=1).stderr
