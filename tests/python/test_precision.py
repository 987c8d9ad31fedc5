"""`verify`'s report of what each rounding costs, against NumPy."""

import re

import numpy as np
import pytest
import test_book
from safetensors.numpy import save_file

model = test_book.model

PROGRAM = """## Main
Let Smooth be a 6 by 64 tensor.
Let Spiky be a 6 by 64 tensor.
Let W be a 64 by 16 tensor.
Let A be Smooth rounded to int8.
Let B be Spiky rounded to int8.
Let Half be W rounded to f16.
Let Y be (A plus B) matmul Half.
"""


def rows_of(report):
    """Each is the two errors, the format, the tensor and the rest."""
    found = re.findall(r"^ *(\d\S+|inf) +(\S+) +(\w+\d)? +(\S+(?: \S+)*) *(.*)$", report, re.M)
    return [(float(rms), float(largest), *rest) for rms, largest, *rest in found]


def int8(x):
    blocks = x.reshape(-1, 32)
    step = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(127)
    return (np.round(blocks / step) * step.astype(np.float16)).reshape(x.shape)


def test_the_culprit_comes_first_with_numpys_errors(logosc, tmp_path):
    random = np.random.default_rng(0)
    smooth, spiky = random.normal(size=(2, 6, 64)).astype(np.float32)
    w = random.normal(size=(64, 16)).astype(np.float32)
    # Outliers that the result never sees still coarsen their blocks.
    spiky[:, ::32], w[::32] = 100, 0
    save_file({"Smooth": smooth, "Spiky": spiky, "W": w}, tmp_path / "in.safetensors")
    (tmp_path / "p.lg").write_text(PROGRAM)
    words = ("verify", tmp_path / "p.lg", "--input", tmp_path / "in.safetensors")
    rows = rows_of(logosc(*words).stdout)

    half = w.astype(np.float16)
    wide = (smooth + spiky) @ w.astype(np.float64)
    expected = {
        "Spiky": (smooth, int8(spiky), w),
        "Smooth": (int8(smooth), spiky, w),
        "W": (smooth, spiky, half),
        "all together": (int8(smooth), int8(spiky), half),
    }
    assert [row[3] for row in rows] == list(expected)
    for row, (a, b, weight) in zip(rows, expected.values(), strict=True):
        error = (a + b) @ weight.astype(np.float64) - wide
        rms = np.linalg.norm(error) / np.linalg.norm(wide)
        assert row[:2] == pytest.approx((rms, np.abs(error).max() / np.abs(wide).max()), rel=0.06)
    assert rows[0][2:] == ("q8_0", "Spiky", "p.lg:6  Let B be Spiky rounded to int8.")
    assert len(logosc(*words, "--no-precision").stdout.splitlines()) == 1


def test_an_overflow_is_the_worst_of_all(logosc, tmp_path):
    (tmp_path / "p.lg").write_text(
        "## Main\nLet X be a 4 by 8 tensor stored as bf16.\nLet Large be X times 1000000.\n"
        "Let Y be (Large rounded to f16) divided by 1000000.\n"
    )
    rows = rows_of(logosc("verify", tmp_path / "p.lg").stdout)
    assert [(row[0] == np.inf, row[3]) for row in rows[:2]] == [(True, "Large"), (False, "X")]


def test_a_models_layers_count_together(logosc, model):
    rows = rows_of(logosc("verify", model, "--cache=bf16").stdout)
    names = sorted(row[3] for row in rows)
    assert [re.sub(r".*\*.*\.", "", name) for name in names if "*" in name] == [
        "keys (2 times)",
        "values (2 times)",
    ]
    assert len(rows) == 3 and all(1e-5 < row[0] < 0.1 for row in rows)
