"""WordPiece, Unigram and RoBERTa's BPE, against Hugging Face's library."""

import base64
import json
import random
import struct

import pytest
from test_tokenizer import FRAGMENTS, check_ids, random_text
from tokenizers import (
    AddedToken,
    BertWordPieceTokenizer,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
)
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer, WordPieceTrainer

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
UNSEEN = ["😀", "日本語", "ไทย"]
SEEN = [fragment for fragment in FRAGMENTS if fragment not in UNSEEN]
AWKWARD = [*FRAGMENTS, *SPECIAL, "<mask>", "##", "▁", "ΟΔΟΣ", "a" * 30, "." * 11, "ﬁ\u0301", "NEW"]
REPLACEMENTS = {"ﬁ": "fi", "²": "2", "e\u0301": "é", "\n": " ", "\r": " ", "\xad": "", "\xa0": " "}


def character_map(replacements):
    """A Darts-clone double array with 256 units for each node, and then the replacements."""
    units, texts, blocks = [256 << 10, *[0] * 511], b"", {b"": 256}
    for key, replacement in replacements.items():
        path = b""
        for byte in key.encode():
            unit = blocks[path] ^ byte
            path += bytes([byte])
            if path not in blocks:
                blocks[path] = len(units)
                units[unit] = (unit ^ len(units)) << 10 | byte
                units += [0] * 256
        units[unit] |= 0x100
        units[blocks[path]] = 1 << 31 | len(texts)
        texts += replacement.encode() + b"\0"
    return struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + texts


def word_piece(normalizer):
    tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>", max_input_chars_per_word=25))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    trainer = WordPieceTrainer(vocab_size=500, special_tokens=SPECIAL, show_progress=False)
    tokenizer.train_from_iterator([random_text(0, SEEN, 2000)], trainer)
    return tokenizer


def unigram(normalizer, pre_tokenizer):
    draw = random.Random(0)
    text = random_text(0, SEEN, 1000).replace(" ", "▁")
    pieces = {text[at : at + draw.randint(1, 4)] for at in range(len(text))} | {
        "▁",
        ".",
        "..",
        "...",
    }
    # Published scores are float32 numbers, so the same tokens in another order tie.
    scores = struct.unpack(
        "2000f", struct.pack("2000f", *(draw.uniform(-14, -3) for _ in range(2000)))
    )
    vocabulary = [(token, 0.0) for token in SPECIAL] + list(
        zip(sorted(pieces), scores, strict=False)
    )
    tokenizer = Tokenizer(models.Unigram(vocabulary, 3))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.Metaspace()
    frame = [("<s>", 0), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=frame)
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def roberta():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    alphabet = pre.ByteLevel.alphabet()
    trainer = BpeTrainer(
        vocab_size=400, initial_alphabet=alphabet, special_tokens=SPECIAL, show_progress=False
    )
    tokenizer.train_from_iterator([random_text(0, SEEN, 2000)], trainer)
    return tokenizer


PRECOMPILED = normalizers.Precompiled(character_map(REPLACEMENTS))
ONE_SPACE = [normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")]
STYLES = {
    "uncased": lambda: word_piece(normalizers.BertNormalizer()),
    "cased": lambda: word_piece(normalizers.BertNormalizer(lowercase=False)),
    "accented": lambda: word_piece(normalizers.BertNormalizer(False, False, False, True)),
    "xlm_roberta": lambda: unigram(
        PRECOMPILED, pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    ),
    "converted": lambda: unigram(
        normalizers.Sequence([normalizers.Lowercase(), PRECOMPILED, *ONE_SPACE]), pre.Metaspace()
    ),
    "roberta": roberta,
}


def saved(tokenizer, folder, change=lambda description: None):
    description = json.loads(tokenizer.to_str())
    change(description)
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return folder


def loaded(folder):
    return folder, Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("style", STYLES)
def test_ids_and_text_are_the_librarys(logosc, style, tmp_path):
    tokenizer = STYLES[style]()
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens([AddedToken("New", normalized=True)])
    model = loaded(saved(tokenizer, tmp_path))
    text = random_text(1, [*AWKWARD, *[" "] * 20], 6000)
    for each in ("", " ", "x" * 100_000, text):
        check_ids(logosc, model, each, tmp_path)
    ids = model[1].encode(text).ids
    for part in (ids[:3000], [max(ids) - 3, *ids[5:50]]):
        printed = logosc("tokenize", tmp_path, "--decode", ",".join(map(str, part))).stdout
        assert printed == model[1].decode(part, skip_special_tokens=False)


def test_bert_treats_every_character_as_the_library_does(logosc, tmp_path):
    planes = [
        *range(0x3500),
        *range(0x4D00, 0x4E80),
        *range(0x9F00, 0xAD00),
        *range(0xF800, 0x12000),
    ]
    planes += [*range(0x16A00, 0x17000), *range(0x1BC00, 0x1F000), *range(0xE0000, 0xE0200)]
    edges = [0x20000, 0x2A6DF, 0x2A6E0, 0x2B81F, 0x2B820, 0x2B920, 0x2CEB0, 0xF0000, 0x10FFFF]
    text = " ".join(f"a{chr(code)}a" for code in planes + edges)
    # Unknown, dropped, a space and a word of its own each give other ids.
    tokenizer = word_piece(normalizers.BertNormalizer())
    tokenizer.model = models.WordPiece(
        {"<s>": 0, "a": 1, "</s>": 2, "<unk>": 3, "##a": 4}, unk_token="<unk>"
    )
    check_ids(
        logosc, loaded(saved(tokenizer, tmp_path, lambda d: d.pop("added_tokens"))), text, tmp_path
    )


@pytest.mark.parametrize("style", ["uncased", "xlm_roberta"])
def test_older_files_name_no_model_and_add_tokens_elsewhere(logosc, style, tmp_path):
    def make_older(description):
        del description["model"]["type"], description["added_tokens"][1]

    folder, tokenizer = loaded(saved(STYLES[style](), tmp_path, make_older))
    (folder / "special_tokens_map.json").write_text(
        '{"pad_token": "<pad>", "mask_token": "<mask>"}'
    )
    tokenizer.add_special_tokens(["<pad>", "<mask>"])
    check_ids(logosc, (folder, tokenizer), "the<pad>sky <mask> Blue", tmp_path)


def test_berts_configuration_decides_the_case(logosc, tmp_path):
    tokenizer = STYLES["cased"]()
    saved(tokenizer, tmp_path)
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "strip_accents": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=False)
    check_ids(logosc, (tmp_path, tokenizer), "Blue é Привет", tmp_path)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_older_bert_has_only_a_vocabulary(logosc, tmp_path, line_end):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "sky", "##s", "blue", ",", "e"]
    (tmp_path / "vocab.txt").write_bytes("".join(word + line_end for word in words).encode())
    tokenizer = BertWordPieceTokenizer({word: id for id, word in enumerate(words)})
    check_ids(logosc, (tmp_path, tokenizer), "The skys, [MASK] É green", tmp_path)


CUT_MAP = base64.b64encode(character_map(REPLACEMENTS)[:100]).decode()


@pytest.mark.parametrize(
    ("style", "part", "change", "message"),
    [
        ("uncased", "model", {"unk_token": "?!?"}, "lacks its unk_token"),
        ("uncased", "decoder", {"prefix": "@@"}, "decoder of the same prefix"),
        ("xlm_roberta", "model", {"byte_fallback": True}, "the Unigram option byte_fallback"),
        ("xlm_roberta", "model", {"unk_id": None}, 'no token for "😀"'),
        ("xlm_roberta", "model", {"unk_id": 10**6}, "is not laid out as a tokenizer"),
        ("xlm_roberta", "normalizer", {"precompiled_charsmap": CUT_MAP}, "charsmap is damaged"),
    ],
)
def test_refusals(logosc, style, part, change, message, tmp_path):
    saved(STYLES[style](), tmp_path, lambda description: description[part].update(change))
    (tmp_path / "text").write_text("😀")
    assert message in logosc("tokenize", tmp_path, "--text", tmp_path / "text", status=1).stderr
