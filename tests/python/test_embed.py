"""`logosc embed`, against transformers and sentence-transformers' definitions of pooling."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file
from test_encoder_tokenizers import STYLES
from tokenizers import Tokenizer
from transformers import BertConfig, BertModel

LINES = ["the sky is Blue", "", "Привет 日本語 😀", "  ", "sky " * 40, "don't\u2028the\x0csky", "7"]
MODULES = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
POOLINGS = {
    "cls": lambda states: states[0],
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: (n := torch.arange(1.0, len(states) + 1)) @ states / n.sum(),
    "lasttoken": lambda states: states[-1],
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "max_position_embeddings": 24}
    config = BertConfig(
        vocab_size=500, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.3, **sizes
    )
    peer = BertModel(config).eval()
    peer.save_pretrained(folder)
    STYLES["cased"]().save(str(folder / "tokenizer.json"))
    return folder, peer


@pytest.fixture
def folder(plain, tmp_path):
    return shutil.copytree(plain[0], tmp_path / "model")


def write(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))


def modules(listed):
    return [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in listed]


def expected(plain, lines, modes=("mean",), length=24):
    tokenizer = Tokenizer.from_file(str(plain[0] / "tokenizer.json"))
    tokenizer.enable_truncation(length)
    vectors = {}
    for line in set(lines):
        with torch.no_grad():
            states = plain[1](torch.tensor([tokenizer.encode(line).ids])).last_hidden_state[0]
        vectors[line] = torch.cat([POOLINGS[mode](states) for mode in modes])
    return torch.stack([vectors[line] for line in lines])


@pytest.fixture
def embed(logosc, tmp_path):
    """Gives the vectors, unless it is to fail, and what was said."""

    def run(model, text, status=0, **options):
        file, output = tmp_path / "lines.txt", tmp_path / "out.safetensors"
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        said = logosc("embed", model, "--text", file, "-o", output, status=status, **options).stderr
        return load_file(output)["embeddings"] if status == 0 else None, said

    return run


def check(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("start", "end", "last"), [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("", "\r", "\r")]
)
def test_each_line_has_its_row(embed, plain, start, end, last):
    vectors, said = embed(plain[0], start + end.join(LINES) + last)
    check(vectors, expected(plain, LINES))
    assert "the mean over a line's tokens" in said and "2 blank lines" in said
    assert "1 line was cut to 24 tokens; the first is line 5" in said
    assert "carriage return" not in said


def test_a_long_file_from_a_pipe_keeps_its_order(logosc, plain, tmp_path):
    lines = [LINES[number * number % 11 % 7] for number in range(4500)]
    lines[3000:3002] = ["the\rsky", "é " * 400_000]
    output = tmp_path / "out.safetensors"
    text = "\r\n".join(lines).encode()
    said = logosc("embed", plain[0], "--text", "/dev/stdin", "-o", output, input=text).stderr
    lines[3001] = "é " * 30
    check(load_file(output)["embeddings"], expected(plain, lines))
    assert "line 3001 holds a carriage return" in said


def test_the_checkpoints_own_steps(embed, plain, folder):
    older = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    write(
        folder,
        {
            "modules.json": modules(MODULES),
            "1_Pooling/config.json": {"word_embedding_dimension": 16, **older},
            "sentence_bert_config.json": {"max_seq_length": 9, "do_lower_case": True},
            "config_sentence_transformers.json": {
                "prompts": {"q": "7 "},
                "default_prompt_name": "q",
            },
        },
    )
    theirs = expected(plain, ["7 " + line.lower() for line in LINES], ["cls", "mean"], 9)
    check(embed(folder, "\n".join(LINES))[0], torch.nn.functional.normalize(theirs))


def test_every_pooling(embed, plain, folder):
    modes = sorted(POOLINGS)
    write(
        folder,
        {"modules.json": modules(MODULES[:2]), "1_Pooling/config.json": {"pooling_mode": modes}},
    )
    write(folder, {"tokenizer_config.json": {"model_max_length": 12}})
    check(embed(folder, "\n".join(LINES))[0], expected(plain, LINES, modes, 12))


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        (
            "modules.json",
            modules([*MODULES[:2], ("Dense", "2_Dense")]),
            "models.Dense is not supported",
        ),
        ("modules.json", modules(MODULES[:1]), "has no Pooling module"),
        (
            "modules.json",
            modules([MODULES[0], ("Pooling", "gone")]),
            "gone/config.json: cannot be read",
        ),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, '"median" is not supported'),
        ("sentence_bert_config.json", {"query_length": 32}, "query_length = 32 is not supported"),
        ("sentence_bert_config.json", {"max_seq_length": 2}, "leaves no room for a text"),
    ],
)
def test_a_refusal_leaves_the_old_output(embed, folder, file, contents, message, tmp_path):
    write(folder, {"modules.json": modules(MODULES), "1_Pooling/config.json": {}, file: contents})
    (tmp_path / "out.safetensors").write_text("old")
    assert message in embed(folder, "sky", status=1)[1]
    assert (tmp_path / "out.safetensors").read_text() == "old"
    assert not list(tmp_path.glob("*.part"))


def test_bad_texts(embed, logosc, plain, tmp_path):
    assert "is empty" in embed(plain[0], "\ufeff", status=1)[1]
    assert "line 2 is not UTF-8" in embed(plain[0], b"the\ncaf\xe9\n", status=1)[1]
    for encoding in ("utf-16", "utf-16-le"):
        assert "is UTF-16" in embed(plain[0], "the\nsky".encode(encoding), status=1)[1]
    text = tmp_path / "lines.txt"
    text.write_text("sky")
    assert "would be lost" in logosc("embed", plain[0], "--text", text, "-o", text, status=1).stderr


# Stands in for `hf download --revision COMMIT --cache-dir CACHE -- NAME FILE`.
CLIENT = """#!/bin/sh
hub=$(dirname "$0") repository=$5/models--owner--tiny
echo "$8" >> "$hub/calls"
cd "$hub" && cp --parents "$8" "$repository/snapshots/$3" && exit
absent=$repository/.no_exist/$3/$8
mkdir -p "$(dirname "$absent")" && touch "$absent"
exit 1
"""


def test_a_model_that_transformers_cached_gets_its_pooling(embed, plain, tmp_path):
    repository, hub = tmp_path / "cache/models--owner--tiny", tmp_path / "hub"
    write(shutil.copytree(plain[0], repository / "snapshots/abc"), {"tokenizer_config.json": {}})
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    write(
        hub,
        {"modules.json": modules(MODULES[:2]), "1_Pooling/config.json": {"pooling_mode": "cls"}},
    )
    (hub / "hf").write_text(CLIENT)
    (hub / "hf").chmod(0o755)
    env = os.environ | {
        "HF_HUB_CACHE": str(repository.parent),
        "PATH": f"{hub}:{os.environ['PATH']}",
    }
    calls = []
    for _ in range(2):
        check(embed("owner/tiny", "the sky", env=env)[0], expected(plain, ["the sky"], ["cls"]))
        calls.append((hub / "calls").read_text().split())
    assert "1_Pooling/config.json" in calls[0] and len(calls[0]) == len(set(calls[0]))
    assert calls[1] == calls[0]  # The second run asks for nothing.
