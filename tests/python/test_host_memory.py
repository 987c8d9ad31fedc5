"""A paged decode step in a serving stack's own memory: examples/paged_cache.lg."""

import ctypes
import json
import re

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

HEADS, GROUPS, HEAD, PAGE, PAGES, LONGEST = 4, 2, 32, 4, 13, 5
SIZES = {"heads": HEADS, "groups": GROUPS, "head": HEAD, "page": PAGE, "pages": PAGES}
SETTINGS = [f"--set={name}={size}" for name, size in (SIZES | {"longest": LONGEST}).items()]
LENGTHS = [1, 18, 8, 5]
SIMULATED = [["--target", name, "--simulate"] for name in ("ptx", "msl", "spyre")]
each_target = pytest.mark.parametrize("target", [[], *SIMULATED], ids=lambda words: str(words[1:2]))


@pytest.fixture
def program(root):
    return root / "examples" / "paged_cache.lg"


@pytest.fixture
def step():
    """Gives the inputs, counting from 0, and the result of each sequence's contiguous cache."""
    rng = np.random.default_rng(0)
    width = GROUPS * HEAD
    free = rng.permutation(PAGES).tolist()
    new = rng.normal(size=(len(LENGTHS), HEADS * HEAD + 2 * width)).astype(np.float16)
    given = dict(zip("QKV", np.split(new, [HEADS * HEAD, HEADS * HEAD + width], 1), strict=True))
    given |= {
        name: np.full((PAGES * PAGE, width), np.nan, np.float16) for name in ("Keys", "Values")
    }
    given["Pages"] = np.full((len(LENGTHS), LONGEST), -1, np.int32)
    slots, expected = [], []
    for row, length in enumerate(LENGTHS):
        pages = [free.pop() for _ in range(-(-length // PAGE))]
        given["Pages"][row, : len(pages)] = pages
        places = [pages[token // PAGE] * PAGE + token % PAGE for token in range(length)]
        slots.append(places[-1])
        heads = [given["Q"][row : row + 1]]
        for cache, latest in (("Keys", "K"), ("Values", "V")):
            past = rng.normal(size=(length - 1, width)).astype(np.float16)
            given[cache][places[:-1]] = past
            heads.append(np.vstack([past, given[latest][row]]))
        q, k, v = (torch.tensor(x).float().view(len(x), -1, HEAD).transpose(0, 1) for x in heads)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        expected.append(mixed.flatten().numpy())
    given["Slots"] = np.array(slots, np.int32)[:, None]
    given["Positions"] = np.array(LENGTHS, np.int32)[:, None] - 1
    return given, np.array(expected)


def assert_rounds_to(found, expected):
    """Within one step of f16."""
    np.testing.assert_allclose(found, expected, rtol=2**-10, atol=1e-6)


@each_target
def test_a_paged_step_equals_the_contiguous_one(logosc, program, step, tmp_path, target):
    given, expected = step
    save_file({name: x.copy() for name, x in given.items()}, tmp_path / "in.safetensors")
    files = ["--input", tmp_path / "in.safetensors", "--output", tmp_path / "out"]
    logosc("run", program, *files, *SETTINGS, *target)
    assert_rounds_to(load_file(tmp_path / "out")["Mixed"], expected)


@each_target
def test_its_kernels_read_the_callers_layout(logosc, program, target):
    logosc("verify", program, *SETTINGS, *target)


def test_a_library_works_in_the_callers_own_buffers(logosc, program, step, tmp_path):
    given, expected = step
    logosc("build", program, "-o", tmp_path, *SETTINGS)
    plan, header = (
        json.loads((tmp_path / "plan.json").read_text()),
        (tmp_path / "logos.h").read_text(),
    )
    assert plan["version"] == 2
    assert re.search(
        r"_Pages = \d+, /\* input; .* i32, rows 20 bytes apart, counting from 0", header
    )
    assert re.search(r"_Keys = \d+, /\* state", header)

    given["Mixed"] = np.zeros(expected.shape, np.float16)
    assert given["Q"].base is given["V"].base
    arrays = [given.get(each["name"], np.zeros(each["bytes"], np.int8)) for each in plan["buffers"]]
    arrays[plan["results"][0]["buffer"]] = given["Mixed"]
    scratch = np.zeros(int(re.search(r"SCRATCH_BYTES = (\d+)", header)[1]) + 64, np.int8)
    ctypes.CDLL(tmp_path / "liblogos.so").logos_run(
        (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays)),
        (ctypes.c_int64 * 1)(len(LENGTHS)),
        ctypes.c_void_p(-(-scratch.ctypes.data // 64) * 64),
    )
    assert_rounds_to(given["Mixed"], expected)
    np.testing.assert_array_equal(given["Keys"][given["Slots"][:, 0]], given["K"])


def test_its_spyre_form_meets_t1_at_llama_3_8b_shapes(logosc, program, tmp_path):
    logosc("build", program, "--target", "spyre", "-o", tmp_path, "--set=pages=4096")
    kernels = json.loads((tmp_path / "plan.json").read_text())["kernels"]
    assert [kernel["facts"]["t1"] for kernel in kernels] == [True, True]


def test_a_page_that_is_reached_must_exist(logosc, program, step, tmp_path):
    given, _ = step
    given["Pages"][1, 4] = PAGES
    save_file({name: x.copy() for name, x in given.items()}, tmp_path / "in.safetensors")
    done = logosc("run", program, "--input", tmp_path / "in.safetensors", *SETTINGS, status=1)
    assert "E0504" in done.stderr


@each_target
def test_indices_and_rows_leave_in_the_callers_layout(logosc, tmp_path, target):
    (tmp_path / "top.lg").write_text("""## Main
Let X be a 3 by 21 input tensor with rows 32 apart.
Output the top 2 columns of X as "Best" stored as i32 counting from 0.
Output relu of X as "Active" with rows 64 apart.
""")
    logosc("verify", tmp_path / "top.lg", *target)


@pytest.mark.parametrize(
    ("sentence", "reason"),
    [
        ('Output I * 2 as "Twice" stored as i32.', "may not fit"),
        ("Set row 1 of I to row 2 of I.\nOutput I.", "may not fit"),
        ('Output I + 1 as "Next" with rows 2 apart.', "E0308"),
    ],
)
def test_a_layout_that_would_lose_something_is_refused(logosc, tmp_path, sentence, reason):
    (tmp_path / "bad.lg").write_text(
        f"## Main\nLet I be a 2 by 3 input tensor of Int stored as i32.\n{sentence}\n"
    )
    assert reason in logosc("build", tmp_path / "bad.lg", "-o", tmp_path / "out", status=1).stderr
