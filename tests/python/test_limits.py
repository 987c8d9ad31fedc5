"""The limits of docs/limits.md, met by the command under a cap on its memory and its CPU time."""

import os
import resource
import sys

import numpy as np
import pytest
import safetensors.numpy

MEMORY = 2 << 30
SECONDS = 30

# `./dev sanitize` sets this. ASan reserves terabytes, so it cannot start under a cap on memory.
IS_SANITIZED = "ASAN_OPTIONS" in os.environ

TENSOR = "Let X be a 2 by 2 tensor of Real.\n"
DOUBLING = """## To f (x: Real, n: Int):
Return x + 1 where n is 0 otherwise f(x, n - 1) * f(x, n - 1).
"""
IMAGE = "Let X be a 1 by 1 by 8 by 8 tensor.\nLet F be a 1 by 1 by 3 by 3 tensor.\n"
LONG_TEXT = 'Let s be "ab".\nRepeat for i from 1 to 20: Set s to s + s.\n'
SHARED_LIST = "Let xs be [1].\nRepeat for i from 1 to 60: Set xs to [xs, xs].\n"

PAST_A_LIMIT = {
    "nested blocks": "".join(" " * depth + "If true:\n" for depth in range(2000)),
    "nested brackets": "Show " + "([" * 50_000,
    "nested types": "Let x: " + "Seq of " * 5000 + "Int be 1.",
    "words between braces": 'Show "{' + "(" * 5000 + '}".',
    "words in a phrase": "Show 1" + " + 1" * 5000 + ".",
    "nested phrases": "Show " + "- " * 450 + "1.",
    "calls in progress": "Show f(1).\n## To f (n: Int):\nReturn f(n + 1).",
    "sentences in a loop that nothing can end": "Let xs be [1].\nWhile true: Push 1 to xs.",
    "items in a list": SHARED_LIST + "Show xs is xs.",
    "bytes in a text": LONG_TEXT + "While true: Set s to s + s.",
    "items in a tensor": "Let X be a 4294967296 by 4294967296 tensor of Real.",
    "axes in a tensor": "Let X be a 1" + " by 1" * 8 + " tensor.",
    "steps in a formula": "Show a 2 tensor whose item at i is f(i, 12).\n" + DOUBLING,
    "terms in the sums": "Show the sum over i from 1 to 2**25, j from 1 to 2**25 of 1.",
}


def cap():
    if IS_SANITIZED:
        return
    if sys.platform == "linux":  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


@pytest.fixture
def capped(logosc, tmp_path):
    def run(code, *flags, command="run", status=0):
        file = tmp_path / "program.lg"
        file.write_text("## Main\n" + code)
        target = ["--target", "reference"] if command == "run" and not flags else []
        return logosc(command, file, *target, *flags, status=status, preexec_fn=cap)

    return run


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_program_past_a_limit_is_told_which(capped, limit):
    message = capped(PAST_A_LIMIT[limit], status=1).stderr
    assert "E0406" in message
    assert limit in message.splitlines()[0]
    assert len(message) < 2000


@pytest.mark.parametrize(
    ("phrase", "reason"),
    [
        ("X padded by 2 ** 35 on every side", "items in a tensor"),
        ("X tiled 2 ** 35 by 2 ** 35", "items in a tensor"),
        ("X tiled 2 ** 62 by 2 ** 62", "overflow"),
        ("X with each entry repeated 2 ** 35 times along axis 4", "items in a tensor"),
        ("X upsampled by 2 ** 35", "items in a tensor"),
        ("conv2d of X with F, padding 2 ** 35", "items in a tensor"),
        ("conv2d of X with F, dilation 2 ** 35", "does not fit"),
        ("max pool of X with kernel size 2 ** 35", "does not fit"),
        ("the moving average of X with a window of 9 along axis 4", "does not fit"),
        ("the diagonal of X with offset 8", "has no diagonal"),
        ("the numbers from 1 to 2 ** 26 + 1", f"from 1 to {2**26}"),
    ],
)
def test_a_huge_pad_repeat_or_window_is_refused(capped, phrase, reason):
    assert reason in capped(f"{IMAGE}Show {phrase}.", status=1).stderr.splitlines()[0]


def test_a_loop_that_is_unrolled_for_ever_is_refused(capped):
    endless = TENSOR + "Repeat for i from 1 to 2 ** 60: Set X to X ** 64."
    assert "ops in a graph" in capped(endless, command="check", status=1).stderr


def test_a_file_that_never_ends_is_refused(logosc):
    assert "E0101" in logosc("check", "/dev/zero", status=1, preexec_fn=cap).stderr


@pytest.mark.skipif(IS_SANITIZED, reason="needs the cap on memory")
def test_a_tensor_past_the_memory_is_refused(capped):
    assert "out of memory" in capped("Let X be a 60000 by 1000000 tensor.", status=1).stderr


def test_a_file_full_of_faults_gets_a_short_answer(capped):
    message = capped("Show 1]. " * 20_000, status=1).stderr
    assert message.count("error[") == 20
    assert len(message) < 20_000


def test_a_program_far_larger_than_usual_runs(capped):
    count = 5000
    program = [f"Let xs be [{', '.join(map(str, range(count)))}].", "Let total be 0."]
    program += [f"Increase total by the part{n} of xs." for n in range(count)]
    program.append("Show total.")
    program += [
        f"## To the part{n} of (xs: Seq of Int):\nReturn xs[{n + 1}]." for n in range(count)
    ]
    assert capped("\n".join(program)).stdout == f"{sum(range(count))}\n"


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("number", [0, -1, 3, 2**32 + 1, -(2**63), 2**63 - 1])
def test_a_row_or_a_position_out_of_range_is_refused(logosc, tmp_path, target, number):
    inputs = tmp_path / "inputs.safetensors"
    safetensors.numpy.save_file({"I": np.array([[number]])}, inputs)
    file = tmp_path / "program.lg"
    for use in ("rows I of X", "row I[1] of X", "the items of (row 1 of X) in columns I"):
        file.write_text(f"## Main\n{TENSOR}Let I be a 1 by 1 tensor of Int.\nShow {use}.")
        refusal = logosc("run", file, "--input", inputs, "--target", target, status=1)
        assert f" {number}" in refusal.stderr
        assert refusal.stdout == ""


def test_a_chain_of_formulas_that_each_read_twice_does_not_double_at_every_link(logosc, tmp_path):
    file = tmp_path / "product.lg"
    file.write_text(
        "## Main\nLet X be a 262144 tensor.\nSet X[5] to 2.\nShow the product of (X + 1).\n"
    )
    assert logosc("run", file).stdout == "3\n"
