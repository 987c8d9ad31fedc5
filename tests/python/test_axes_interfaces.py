"""Tensors of any rank through Python, files, plans and C."""

import ctypes
import json
import re

import logosc as package
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.filterwarnings("error::logosc.CopyWarning")

AXES = """## Main
Let B be a size up to 3.
Let T be a size up to 5.
Let W be a size up to 21.
Let heads be 2.
Let X be a B by T by heads by W input tensor of Real.
Let Bias be a W input tensor of Real.
Let Rate be a Real input.
Let Y be X * Rate + Bias.
Output Y.
Output the sum of Y as "Total".
"""
SHAPES = [(3, 5, 2, 21), (2, 3, 2, 7), (1, 1, 2, 1), (3, 1, 2, 17)]
TARGETS = [
    {},
    {"target": "reference"},
    {"target": "ptx", "simulate": True},
    {"target": "ptx", "simulate": True, "launch": "megakernel"},
]


def data(shape):
    random = np.random.default_rng(0)
    return random.standard_normal(shape, np.float32), random.standard_normal(shape[-1], np.float32)


def close(found, wanted):
    assert tuple(found.shape) == wanted.shape
    np.testing.assert_allclose(found, wanted, atol=1e-3, rtol=1e-4)


@pytest.fixture
def program(tmp_path):
    (tmp_path / "axes.lg").write_text(AXES)
    return tmp_path / "axes.lg"


@pytest.fixture(scope="module")
def compiled():
    return package.compile(AXES)


@pytest.mark.parametrize("options", TARGETS)
def test_a_call_infers_every_size(options):
    call = package.compile(AXES, **options)
    assert (call.inputs, call.numbers) == (("X", "Bias", "Rate"), ())
    for shape in SHAPES:
        x, bias = data(shape)
        y, total = call(x, bias, 0.5)
        close(y, x * 0.5 + bias)
        close(total, (x * 0.5 + bias).sum())


@pytest.mark.parametrize(
    "rate", [2, 2.0, np.float32(2), np.array(2, np.float32), torch.tensor(2.0)]
)
def test_a_real_input_takes_any_single_number(compiled, rate):
    x, bias = data(SHAPES[1])
    y, total = compiled(torch.from_numpy(x), bias, Rate=rate)
    assert isinstance(total, torch.Tensor) and total.shape == ()
    close(y, x * 2 + bias)


def test_a_wrong_shape_is_refused(compiled):
    x, bias = data(SHAPES[1])
    for arguments, message in [
        ((x.reshape(12, 7), bias, 1), "X must have 4 axes, but the tensor given is 12 by 7"),
        ((x, x[0, 0], 1), "Bias must have 1 axis"),
        ((x, bias[:6], 1), "Bias must be 7 of Real"),
        ((x, bias, bias), "Rate must be one number"),
        ((*data((2, 6, 2, 7)), 1), "T must be from 1 to 5"),
        ((*data((2, 2, 3, 7)), 1), "X must be 2 by 2 by 2 by 7"),
    ]:
        with pytest.raises(package.Error, match=message):
            compiled(*arguments)
    with pytest.raises(TypeError, match="no number is given for Rate"):
        compiled(x, bias)
    with pytest.raises(TypeError, match="Rate must be a tensor, not bool"):
        compiled(x, bias, True)


def test_a_vector_is_a_row_of_a_run_time_width():
    text = "## Main\nLet W be a size up to 9.\nLet X be a 1 by W input tensor of Real.\n"
    x = np.arange(5, dtype=np.float32)
    close(package.compile(text + 'Output X * 2 as "Y".')(x), x[None] * 2)


@pytest.mark.parametrize("options", TARGETS[:2])
def test_weights_and_untouched_inputs_keep_their_rank(options):
    text = """## Main
Let X be a 2 by 3 by 4 input tensor of Real.
Let K be a 2 by 1 by 4 input tensor of Real.
Output X as "Same".
Output X * K as "Scaled".
"""
    x, k = data((2, 3, 4))[0], data((2, 1, 4))[0]
    for found in (
        package.compile(text, weights={"K": k}, **options).results(x),
        package.run(text, {"X": x, "K": k}, **options),
    ):
        close(found["Same"], x)
        close(found["Scaled"], x * k)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_ints_that_count_from_zero_keep_their_rank(is_compiled):
    text = (
        "## Main\nLet Ids be a 2 by 3 by 2 input tensor of Int counting from 0.\n"
        'Output Ids + 1 as "Next" counting from 0.\n'
    )
    ids = np.arange(12).reshape(2, 3, 2)
    found = package.compile(text)(ids) if is_compiled else package.run(text, {"Ids": ids})["Next"]
    assert np.array_equal(found, ids + 1)


def test_run_takes_a_number_and_a_setting_fixes_it():
    x, bias = data(SHAPES[1])
    found = package.run(AXES, {"X": x, "Bias": bias, "Rate": 0.5})
    close(found["Y"], x * 0.5 + bias)
    assert found["Total"].shape == ()
    close(package.compile(AXES, settings={"Rate": 0.5})(x, bias).Y, x * 0.5 + bias)


def test_files_keep_their_rank(logosc, program, tmp_path):
    x, bias = data(SHAPES[1])
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    save_file({"Bias": bias, "Rate": np.array(0.5, np.float32)}, tmp_path / "in.safetensors")
    words = ["run", program, "--input", "X=x.npy", "--input", "in.safetensors"]
    assert "Total (one number), Y (2 by 3 by 2 by 7)" in logosc(*words, cwd=tmp_path).stderr
    logosc(*words, "--output", "out.safetensors", cwd=tmp_path)
    results = load_file(tmp_path / "out.safetensors")
    close(results["Y"], x * 0.5 + bias)
    close(results["Total"], (x * 0.5 + bias).sum())


def test_check_verify_and_bench_take_any_rank(logosc, program):
    listed = logosc("check", program).stdout
    assert "a B by T by heads (2) by W tensor of Real" in listed and "a single Real" in listed
    assert "agrees with the reference" in logosc("verify", program).stdout
    logosc("bench", program)


@pytest.mark.parametrize("target", ["cpu", "ptx", "msl"])
def test_the_plan_has_shapes_and_products(logosc, program, tmp_path, target):
    logosc("build", program, "--target", target, "-o", tmp_path / "bundle")
    plan = json.loads((tmp_path / "bundle" / "plan.json").read_text())
    inputs = {each["name"]: each for each in plan["buffers"] if each["role"] == "input"}
    y, total = plan["results"]
    assert plan["version"] == 3
    assert inputs["X"]["shape"] == [
        {"size": 3, "scalar": "B", "name": "B"},
        {"size": 5, "scalar": "T", "name": "T"},
        {"size": 2, "name": "heads"},
        {"size": 21, "scalar": "W", "name": "W"},
    ]
    assert y["shape"] == inputs["X"]["shape"] and total["shape"] == inputs["Rate"]["shape"] == []
    assert y["rows"] == {"scalar": "B", "times": ["T"], "factor": 2, "offset": 0, "divisor": 1}
    if target == "ptx":
        assert "scalars[0] * scalars[1] * 2" in (tmp_path / "bundle" / "launcher.c").read_text()


def test_two_axes_need_no_new_version(logosc, program, tmp_path):
    program.write_text(
        "## Main\nLet T be a size up to 5.\nLet width be 8.\n"
        'Let X be a T by width input tensor of Real.\nOutput relu of X as "Y".\n'
    )
    logosc("build", program, "-o", tmp_path / "bundle")
    text = (tmp_path / "bundle" / "plan.json").read_text()
    assert json.loads(text)["version"] == 1 and '"shape"' not in text
    assert "/* input; up to 5 by 8 f32, rows 32" in (tmp_path / "bundle" / "logos.h").read_text()


def test_the_c_library_works_as_its_header_says(logosc, program, tmp_path):
    logosc("build", program, "-o", tmp_path / "bundle")
    header = (tmp_path / "bundle" / "logos.h").read_text()
    assert "input; B by T by heads (2) by W, stored as up to 30 by 21 f32, rows 84 bytes" in header
    assert "result; one number, stored as" in header
    names = {name: int(value) for name, value in re.findall(r"LOGOS_(\w+) = (\d+)", header)}
    library = ctypes.CDLL(str(tmp_path / "bundle" / "liblogos.so"))

    def aligned(size):
        block = np.zeros(size + 128, np.uint8)
        return block[-block.ctypes.data % 64 :][:size]

    sizes = (ctypes.c_int64 * names["BUFFERS"]).in_dll(library, "logos_buffer_bytes")
    buffers, scratch = [aligned(size) for size in sizes], aligned(names["SCRATCH_BYTES"])
    X, Bias, Rate, Y, Total = (
        buffers[names[f"BUFFER_{name}"]].view(np.float32)
        for name in ("X", "Bias", "Rate", "Y", "Total")
    )
    x, bias = data((2, 3, 2, 7))
    X.reshape(30, 21)[:12, :7], Bias[:7], Rate[0] = x.reshape(12, 7), bias, 0.5
    library.logos_run(
        (ctypes.c_void_p * len(buffers))(*(each.ctypes.data for each in buffers)),
        (ctypes.c_int64 * 3)(2, 3, 7),
        ctypes.c_void_p(scratch.ctypes.data),
    )
    close(Y.reshape(30, 21)[:12, :7].reshape(x.shape), x * 0.5 + bias)
    close(Total[0], (x * 0.5 + bias).sum())


def test_the_page_marks_a_call_of_the_library(logosc, program, tmp_path):
    program.write_text(
        '## Use "layers"\n## Main\nLet X be a 4 by 8 tensor of Real.\n'
        'Let A be X activated by "relu".\n'
    )
    logosc("explain", program, "--html", tmp_path / "page.html")
    [row] = [each for each in (tmp_path / "page.html").read_text().split("<tr") if "Let A" in each][
        :1
    ]
    assert row.startswith(' class="k1"') and 'href="#launch1"' in row
