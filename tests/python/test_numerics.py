"""Narrow formats, against the same roundings done in NumPy."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

SIMULATED = [["--target", name, "--simulate"] for name in ("ptx", "msl")]
each_target = pytest.mark.parametrize(
    "target", [[], ["--target", "reference"], *SIMULATED], ids=["cpu", "reference", "ptx", "msl"]
)
each_compiled_target = pytest.mark.parametrize(
    "target", [[], *SIMULATED], ids=["cpu", "ptx", "msl"]
)


def rounded(values, name):
    values = np.asarray(values, np.float32)
    if name == "f16":
        with np.errstate(over="ignore"):
            return values.astype(np.float16).astype(np.float32)
    if name == "bf16":
        bits = values.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    blocks = values.reshape(-1, 32)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    zero = {"q4_0": 8, "q5_0": 16}.get(name)
    step = extreme / np.float32(-zero) if zero else np.abs(extreme) / np.float32(127)
    with np.errstate(invalid="ignore"):
        quants = np.minimum(np.nan_to_num(np.rint(blocks / step)), zero - 1 if zero else 127)
        return (quants * rounded(step, "f16")).reshape(values.shape)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.fixture
def program(tmp_path):
    def write(*sentences, heading=""):
        (tmp_path / "program.lg").write_text("\n".join([heading, "## Main", *sentences, ""]))
        return tmp_path / "program.lg"

    return write


@pytest.fixture
def results(logosc, tmp_path):
    def run(file, *options, **inputs):
        save_file(inputs, tmp_path / "in.safetensors")
        output = tmp_path / "out.safetensors"
        logosc("run", file, "--input", tmp_path / "in.safetensors", "--output", output, *options)
        return load_file(output)

    return run


@each_target
def test_rounding_is_exact_at_ties_zeros_and_extremes(program, results, target):
    x = normal(5, 96)
    x[0, :32] = [127, *np.arange(31) - 15.5]
    x[0, 32:64] = 0
    x[1] *= 1e-6
    x[2, :4] = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8]
    x[3, :2] = [65519, -65520]
    x[4, [5, 70]] = [np.nan, np.inf]
    names = ["f16", "bf16", "int8"]
    file = program(
        "Let X be a 5 by 96 tensor of Real.",
        *(f"Let {name} be X rounded to {name}." for name in names),
    )
    found = results(file, *target, X=x)
    for name in names:
        expected = rounded(x, name)
        if name == "int8":
            expected[4, :32] = expected[4, 64:] = np.nan
        np.testing.assert_array_equal(found[name], expected, name)


@each_target
@pytest.mark.parametrize("name", ["f16", "int8"])
def test_a_narrow_table_rounds_what_it_is_given_and_every_write(program, results, target, name):
    table, rows = normal(5, 64), normal(2, 64, seed=1)
    file = program(
        f"Let T be a 5 by 64 tensor of Real stored as {name}.",
        "Let V be a 2 by 64 tensor of Real.",
        "Set rows from 2 of T to V * 2.",
        "Show item 70 of T.",
        "Set item 3 of T to 9.87654.",
        "Set row 5 of T to row 1 of V.",
        "Let Twice be T plus T.",
    )
    expected = rounded(table, name)
    expected[1:3], expected[0, 2], expected[4] = rows * 2, 9.87654, rows[0]
    expected = rounded(expected, name)
    found = results(file, *target, T=table, V=rows)
    np.testing.assert_array_equal(found["T"], expected)
    np.testing.assert_array_equal(found["Twice"], 2 * expected)


@each_target
def test_the_hadamard_transform_is_sylvesters_matrix(program, results, target):
    x, matrix = normal(3, 192), np.ones((1, 1))
    while len(matrix) < 64:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    file = program(
        "Let X be a 3 by 192 tensor of Real.", "Let Y be the hadamard transform of X in runs of 64."
    )
    expected = (x.reshape(-1, 64) @ matrix / 8).reshape(x.shape)
    np.testing.assert_allclose(results(file, *target, X=x)["Y"], expected, atol=1e-5)


@each_compiled_target
def test_a_sum_and_its_rounding_error_are_exactly_the_sum(logosc, program, results, target):
    a, b = normal(3, 50), normal(3, 50, seed=1) * np.logspace(-4, 4, 50, dtype=np.float32)
    file = program(
        "Let A be a 3 by 50 tensor of Real.",
        "Let B be a 3 by 50 tensor of Real.",
        "Let Lost be the rounding error of adding A and B.",
    )
    lost = results(file, *target, A=a, B=b)["Lost"]
    assert np.count_nonzero(lost) > 100
    np.testing.assert_array_equal(lost, a.astype(float) + b - (a + b))
    logosc("verify", file, *target)


def test_a_long_compensated_sum_is_closer_than_a_plain_one(logosc, program, results):
    terms = np.abs(normal(400, 16))
    file = program(
        "Let Terms be a 400 by 16 tensor of Real.",
        *(f"Let {name} be a 1 by 16 tensor of Real." for name in ("Plain", "Sum", "Lost")),
        "Repeat for n from 1 to 400:",
        "    Set Plain to Plain plus row n of Terms.",
        "    Add row n of Terms to Sum carrying Lost.",
        heading='## Use "compensation"',
    )
    found, exact = results(file, Terms=terms), terms.sum(axis=0, dtype=float)
    plain, compensated = (np.abs(found[name] - exact).mean() for name in ("Plain", "Sum"))
    assert compensated < plain / 5
    assert np.abs(found["Sum"] + found["Lost"].astype(float) - exact).mean() < plain / 50
    logosc("verify", file)


LAYER = [
    "Let X be a 3 by 64 input tensor of Real.",
    "Let W be a random 37 by 64 tensor with seed 1.",
    "Let U be a random 5 by 64 tensor with seed 2.",
    "Let Y be X projected by W.",
    "Let Z be X projected by U.",
]


@each_target
@pytest.mark.parametrize(
    ("options", "weights", "activations"),
    [
        ("--weights bf16 --activations f16", "bf16", "f16"),
        ("--weights q5_0", "q5_0", None),
        ("--weights q4_0 --fast", "q4_0", "int8"),
        ("--weights INT8 --fast --activations bf16", "int8", "bf16"),
        ("--weights f16 --fast", "f16", None),
    ],
)
def test_options_round_products(program, results, target, options, weights, activations):
    x = normal(3, 64)
    found = results(program(*LAYER), *target, *options.split(), "--keep", "W", X=x)
    left = rounded(x, activations) if activations else x
    expected = left.astype(float) @ rounded(found["W"], weights).T
    np.testing.assert_allclose(found["Y"], expected, atol=2e-5)


def test_explain_lists_each_rounding_and_there_are_none_unasked(logosc, program):
    file = program(*LAYER)
    assert json.loads(logosc("explain", file, "--json").stdout)["roundings"] == []
    options = ["--weights", "q4_0", "--fast"]
    listed = json.loads(logosc("explain", file, "--json", *options).stdout)["roundings"]
    assert sorted(
        (each["tensor"], each["format"], each["sentence"]["line"]) for each in listed
    ) == [
        ("X", "q8_0", 6),
        ("a weight", "q4_0", 6),
        ("a weight", "q4_0", 7),
    ]
    assert "Rounded X to q8_0" in logosc("explain", file, *options).stdout


@pytest.mark.parametrize("name", ["f16", "bf16", "int8"])
@pytest.mark.parametrize("pause", ["", "Show item 1 of New."], ids=["whole", "paused"])
def test_the_cache_option_rounds_keys_and_values_alone(program, results, name, pause):
    query, table, new = normal(1, 32), normal(4, 32, seed=1), normal(1, 32, seed=2)
    file = program(
        "Let Q be a 1 by 32 tensor of Real.",
        "Let K be a 4 by 32 tensor of Real.",
        "Let N be a 1 by 32 tensor of Real.",
        "Let New be N * 2.",
        "Set row 4 of K to New.",
        "Let V be K * 4.",
        pause,
        "Let Y be attention of Q over K and V with 1 head 1 group.",
    )
    found = results(file, "--cache", name, Q=query, K=table, N=new)
    keys = rounded(np.vstack([table[:3], new * 2]), name).astype(float)
    weights = np.exp(query @ keys.T / np.sqrt(32))
    np.testing.assert_allclose(found["Y"], weights / weights.sum() @ (keys * 4), atol=1e-5)


def test_what_cannot_be_rounded_is_refused_by_name(logosc, program):
    file = program(
        "Let X be a 3 by 40 input tensor of Real.",
        "Let W be a random 40 by 64 tensor.",
        "Let Y be X matmul W.",
    )
    refusal = logosc("explain", file, "--weights", "q8_0", status=1).stderr
    assert "E0903" in refusal and "`W`" in refusal and "40 inputs" in refusal
    refusal = logosc("explain", file, "--activations", "int8", status=1).stderr
    assert "`X`" in refusal and "40 columns" in refusal
    assert "q4_0" in logosc("run", file, "--cache", "q4_0", status=2).stderr


@pytest.mark.parametrize("command", ["run", "explain", "verify"])
def test_an_idle_option_says_so_once(logosc, program, command, tmp_path):
    save_file({"X": np.ones((3, 64), np.float32)}, given := tmp_path / "given.safetensors")
    file = program(*LAYER[:2], "Let Y be X projected by W.", "Show Y.", "Show relu of Y.")
    said = logosc(command, file, "--input", given, "--weights", "f16", "--cache", "f16").stderr
    assert said.count("W0003") == said.count("--cache finds nothing") == 1


@pytest.mark.needs_linux("Triton")
def test_spyre_writes_f16_and_gives_its_reason_for_the_rest(logosc, program):
    def rounding_to(name):
        return program(
            "Let X be a 3 by 96 tensor of Real.", f"Let Y be exp of X rounded to {name}."
        )

    logosc("verify", rounding_to("f16"), "--target", "spyre", "--simulate")
    for name in ("bf16", "int8"):
        assert "KTIR" in logosc("explain", rounding_to(name), "--target", "spyre", status=1).stderr
