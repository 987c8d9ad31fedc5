"""A layer with a window keeps only that window, in a ring buffer."""

import json

import numpy as np
import pytest
import test_families
from gradient_checks import slice_of
from safetensors.numpy import load_file, save_file
from test_models import TOKENS, check_logits, expected_tokens
from test_numerics import normal, rounded

checkpoint = test_families.checkpoint

# Every layer has a window of 5, and its keys are whole blocks of int8.
WINDOWED = {"layer_types": ("sliding_attention",) * 2, "head_dim": 32}
KEY_BYTES = 2 * 32 * 4


@pytest.fixture
def windowed(checkpoint):
    return checkpoint("gemma2", **WINDOWED)


def report(logosc, folder, *options):
    return json.loads(logosc("explain", folder, "--json", *options).stdout)


def test_chunked_attention_keeps_one_chunk(logosc, checkpoint):
    # The first layer has chunks of 7, and the second sees the whole context.
    memory = report(logosc, checkpoint("llama4_text"), "--block", 12, "--context", 500)["memory"]
    assert memory["state"] == 2 * (7 + 12 + 500) * 2 * 14 * 4


@pytest.mark.parametrize("step", [[], ["--many-rows"]])
def test_a_window_costs_its_own_rows_and_no_launches(logosc, windowed, step):
    ring = report(logosc, windowed, *step, "--block", 12, "--context", 4000)
    whole = report(logosc, windowed, *step, "--block", 12, "--context", 16)
    assert ring["memory"]["state"] == 4 * (5 + 12) * KEY_BYTES
    assert whole["memory"]["state"] == 4 * 16 * KEY_BYTES
    assert [each["ops"] for each in ring["kernels"]] == [each["ops"] for each in whole["kernels"]]


@pytest.mark.parametrize(
    "options",
    [
        "--chunk=2",
        "--chunk=13 --no-fuse",
        "--chunk=4 --target=reference",
        *slice_of(["--chunk=12 --target=ptx --simulate", "--chunk=12 --target=msl --simulate"], 2),
    ],
)
def test_logits_match_as_the_ring_turns(logosc, tmp_path, windowed, options):
    check_logits(logosc, tmp_path, windowed, *options.split())


@pytest.mark.parametrize("target", ["spyre"])
def test_logits_match_where_loads_are_rectangles(logosc, tmp_path, checkpoint, target):
    folder = checkpoint("gemma2", layer_types=("sliding_attention",), num_hidden_layers=1)
    options = ["--chunk", 4, "--target", target, "--simulate"]
    check_logits(logosc, tmp_path, folder, *options, tokens=TOKENS[:12])


def test_each_sequence_of_a_batch_has_its_own_ring(logosc, windowed):
    prompts = ["Why is the sky so blue? ", "Ah", "Seven or so"]
    words = [word for prompt in prompts for word in ("--prompt", prompt)]
    done = logosc("generate", windowed, *words, "--block", 4, "--max-tokens", 9, "--json")
    for prompt, found in zip(prompts, json.loads(done.stdout)["continuations"], strict=True):
        assert found["tokens"] == expected_tokens(windowed, prompt, 9)


def test_a_bundles_plans_share_their_rings(logosc, windowed, tmp_path):
    logosc("build", windowed, "-o", tmp_path, "--block", 8)
    one = json.loads((tmp_path / "plan.json").read_text())
    many = json.loads((tmp_path / one["model"]["many_rows_plan"]).read_text())
    states = [[each for each in plan["buffers"] if each["role"] == "state"] for plan in (one, many)]
    assert states[0] == states[1] and {each["layout"]["rows"] for each in states[0]} == {13}


def test_a_narrow_ring_agrees_with_the_reference(logosc, windowed):
    logosc("verify", windowed, "--cache", "int8", "--block", 12)


WRITE = """## Main
Let position be an input from {least} to 1000.
Let X be a {rows} by 64 input tensor of Real.
Let W be a 64 by 64 input tensor of Real.
Let Ring be a 150 by 64 state tensor stored as {format}.
Set rows from position of {table} to X matmul W.
Let Y be Ring * 1.
Output Y.
"""


def write(folder, least=1, rows=140, format="f16", table="the ring Ring"):
    (folder / "ring.lg").write_text(
        WRITE.format(least=least, rows=rows, format=format, table=table)
    )
    return folder / "ring.lg"


@pytest.mark.parametrize("target", ["cpu", "ptx", "msl"])
@pytest.mark.parametrize("format", ["f16", "q8_0"])
def test_a_block_of_rows_wraps_around(logosc, tmp_path, target, format):
    # Small integers, so that the sums are exact, and so round alike.
    x, w = np.rint(normal(140, 64)), np.rint(normal(64, 64, seed=1))
    save_file({"X": x, "W": w}, tmp_path / "in.safetensors")
    files = ["--input", tmp_path / "in.safetensors", "--output", tmp_path / "out.safetensors"]
    options = ["--target", target, *["--simulate"] * (target != "cpu"), "--set", "position=377"]
    logosc("run", write(tmp_path, format=format), *files, *options)
    expected = np.zeros((150, 64), np.float32)
    expected[(376 + np.arange(140)) % 150] = rounded(x @ w, format)
    np.testing.assert_array_equal(load_file(tmp_path / "out.safetensors")["Y"], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": 151}, "at most 150 rows"),
        ({"least": 0}, "must be at least 1"),
        ({"least": 151, "table": "Ring"}, "row 151 is outside"),
    ],
)
def test_a_write_that_cannot_fit_is_refused(logosc, tmp_path, change, message):
    assert message in logosc("explain", write(tmp_path, **change), status=1).stderr
