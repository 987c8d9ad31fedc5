"""The book shows what logosc prints. `./dev book --refresh` rewrites the outputs."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

sys.path.append(str(Path(__file__).resolve().parents[2] / "book"))
from catalogue import catalogue, plain
from picture import PICTURE, picture
from transcripts import BOOK, PAGES, checked_excerpt, regenerated

LISTINGS = BOOK / "listings"
TOKENS = [5, 17, 3, 44, 0, 9, 17]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_print_what_the_page_shows(page):
    text = page.read_text(encoding="utf-8")
    assert regenerated(text) == text


def test_the_readme_shows_an_example_and_what_it_prints(logosc, root):
    program, output = re.findall(r"```\w+\n(.*?)```", (root / "README.md").read_text(), re.S)[:2]
    example = root / "examples" / "regression.lg"
    assert program == example.read_text()
    assert logosc("run", example).stdout == output


def test_the_picture_is_what_explain_draws():
    assert PICTURE.read_text(encoding="utf-8") == picture()


def test_the_contents_list_every_chapter_and_every_page_of_the_manual():
    source = BOOK / "src"
    listed = re.findall(r"\]\((.*)\)", (source / "SUMMARY.md").read_text(encoding="utf-8"))
    pages = {*PAGES, *(source / "manual").rglob("*.md")} - {source / "SUMMARY.md"}
    assert pages - {source / name for name in listed} == set()


def test_a_wrong_output_is_noticed():
    page = "```console\n$ echo new; false\n{}```\n"
    assert regenerated(page.format("old\n")) == page.format("new\n[exit status 1]\n")
    assert checked_excerpt("b ...;\na\n", "a\n  b 12;\n") == "b ...;\n[not in the output] a\n"


def test_the_pages_show_every_listing_and_no_other_code():
    shown = set()
    for page in PAGES:
        for code in re.findall(r"```logos\n(.*?)\n```", page.read_text(encoding="utf-8"), re.S):
            include = re.fullmatch(r"\{\{#include ([^:]+)(:\w+)?\}\}", code)
            assert include, f"{page.name} has code that is in no file"
            shown.add((page.parent / include[1]).resolve())
    assert all(path.exists() for path in shown)
    assert shown >= set(LISTINGS.rglob("*.lg"))


def test_the_catalogue_shows_a_class(logosc):
    classes = json.loads(logosc("classes", "add_norm", "--json").stdout)["classes"]
    page = catalogue(classes)
    entry = page[page.index("## Fused classes") : page.index("## Placements")]
    assert classes[0]["meaning"] in entry
    assert "| fused | fused | fused | fused |" in entry
    assert "Let Sum be Stream plus Branch." in entry
    assert plain("<b> a * b `c * d`") == r"\<b\> a \* b `c * d`"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A two-layer Llama with random weights."""
    folder = tmp_path_factory.mktemp("llama")
    config = {
        "model_type": "llama",
        "vocab_size": 50,
        "hidden_size": 24,
        "intermediate_size": 40,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 16,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100,
        "tie_word_embeddings": True,
    }
    layer = {
        "input_layernorm": (24,),
        "self_attn.q_proj": (24, 24),
        "self_attn.k_proj": (12, 24),
        "self_attn.v_proj": (12, 24),
        "self_attn.o_proj": (24, 24),
        "post_attention_layernorm": (24,),
        "mlp.gate_proj": (40, 24),
        "mlp.up_proj": (40, 24),
        "mlp.down_proj": (24, 40),
    }
    shapes = {"embed_tokens": (50, 24), "norm": (24,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    weights = {
        f"model.{name}.weight": random.normal(0, 0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    return folder


def logits(logosc, model, output, *options):
    tokens = ",".join(map(str, TOKENS))
    logosc("score", model, "--tokens", tokens, "--threads", 1, "--output", output, *options)
    return load_file(output)["logits"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_the_books_llama_is_the_standard_librarys(logosc, model, tmp_path):
    expected = logits(logosc, model, tmp_path / "theirs.safetensors", "--target", "reference")
    # Steps of 3, 3 and 1 tokens use the cache, and both of the program's plans.
    program = ("--program", LISTINGS / "llama.lg", "--chunk", 3)
    assert_close(logits(logosc, model, tmp_path / "ours.safetensors", *program), expected)


def test_the_model_with_no_layers(logosc, model, tmp_path):
    weights = load_file(model / "model.safetensors")
    table = weights["model.embed_tokens.weight"]
    rows = table[TOKENS]
    normal = rows / np.sqrt((rows**2).mean(axis=1, keepdims=True) + 1e-6)
    expected = normal * weights["model.norm.weight"] @ table.T
    program = ("--program", LISTINGS / "no_layers.lg")
    assert_close(logits(logosc, model, tmp_path / "ours.safetensors", *program), expected)
