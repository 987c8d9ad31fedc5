"""What `logosc build` writes, used as docs/bundle.md describes it."""

import json
import re
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

PROGRAM = """## Main
Let count be a size up to 9.
Let X be a count by 20 input tensor of Real.
Let W be a random 20 by 37 tensor with seed 1.
Let Y be relu of (X matmul W).
Output Y.
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "layer.lg").write_text(PROGRAM)
    return tmp_path / "layer.lg"


@pytest.fixture
def build(logosc, tmp_path):
    """Gives the bundle's folder and its plan."""

    def run(program, *options):
        logosc("build", program, "-o", tmp_path / "bundle", *options)
        return tmp_path / "bundle", json.loads((tmp_path / "bundle" / "plan.json").read_text())

    return run


def stored_matrix(folder, buffer):
    layout, data = buffer["layout"], buffer["data"]
    assert layout["dtype"] == "f32" and data["offset"] % 256 == 0
    flat = np.fromfile(
        folder / data["file"], np.float32, buffer["bytes"] // 4, offset=data["offset"]
    )
    width = layout["panel_width"] or layout["row_stride"]
    return np.hstack(list(flat.reshape(-1, layout["rows"], width)))[:, : layout["cols"]]


@pytest.fixture
def weight(logosc, program):
    kept = program.with_name("kept.safetensors")
    np.save(given := program.with_name("X.npy"), np.zeros((1, 20), np.float32))
    logosc(
        "run",
        program,
        "--input",
        f"X={given}",
        "--target",
        "reference",
        "--keep",
        "W",
        "--output",
        kept,
    )
    return load_file(kept)["W"]


@pytest.mark.parametrize("target", ["cpu", "ptx", "msl", "spyre"])
def test_the_plan_describes_the_code_and_the_constants(build, program, weight, target):
    folder, plan = build(program, "--target", target)
    assert (plan["format"], plan["version"], plan["target"]) == ("logosc-plan", 1, target)
    assert {*plan["files"], "plan.json", "constants.bin"} == {
        file.name for file in folder.iterdir()
    }
    assert plan["scalars"] == [{"name": "count", "min": 1, "max": 9}]
    [result] = plan["results"]
    assert result["rows"] == {"scalar": "count", "offset": 0, "divisor": 1}
    assert result["buffer"] in plan["launches"][-1]["buffers"]

    kernels = {kernel["name"]: kernel for kernel in plan["kernels"]}
    for launch in plan["launches"]:
        kernel = kernels[launch["kernel"]]
        assert len(launch["buffers"]) == len(kernel["buffers"])
        assert len(launch["arguments"]) == len(kernel["arguments"])
        assert launch["grids"] and kernel["facts"] and "layer.lg:5" in kernel["sentences"][0]
    [constant] = [buffer for buffer in plan["buffers"] if buffer["role"] == "constant"]
    assert np.array_equal(stored_matrix(folder, constant), weight)


@pytest.mark.parametrize("second_weight", [False, True])
def test_the_documented_c_program_calls_the_library(root, build, program, weight, second_weight):
    manual = (root / "docs" / "bundle.md").read_text()
    assert PROGRAM in manual
    expected = np.maximum(np.arange(3 * 20).reshape(3, 20) / 10 @ weight, 0)
    if second_weight:
        product = "(relu of (X matmul W)) matmul ((transpose of W) matmul W)"
        program.write_text(PROGRAM.replace("relu of (X matmul W)", f"({product}) / 1000"))
        expected = expected @ weight.T @ weight / 1000
    folder, _ = build(program)
    (folder.parent / "main.c").write_text(re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1])
    cache = (root / "build" / "CMakeCache.txt").read_text()
    compiler = re.search(r"^CMAKE_C_COMPILER:\w+=(.*)", cache, re.MULTILINE)[1]
    words = re.search(r"cd layer && cc (.*) && ./main", manual)[1].split()
    subprocess.run([compiler, "-Wall", "-Werror", *words], cwd=folder, check=True)
    printed = subprocess.run("./main", cwd=folder, check=True, capture_output=True).stdout
    np.testing.assert_allclose(np.array(printed.split(), float), expected.ravel(), atol=1e-4)


def test_an_input_that_the_program_fills_comes_with_its_values(build, program):
    program.write_text(
        "## Main\nLet X be a 2 by 3 tensor of Real.\nLet B be a 1 by 3 tensor of Real.\n"
        "Set item 2 of B to 7.5.\nLet Y be X plus B.\n"
    )
    folder, plan = build(program)
    inputs = {buffer["name"]: buffer for buffer in plan["buffers"] if buffer["role"] == "input"}
    assert "data" not in inputs["X"]
    assert stored_matrix(folder, inputs["B"]).tolist() == [[0, 7.5, 0]]


def test_a_build_touches_no_other_file_and_a_failed_one_none(logosc, build, program):
    folder, _ = build(program, "--target", "ptx")
    (folder / "notes.txt").write_text("mine")
    build(program, "--target", "msl")
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    assert before["notes.txt"] == b"mine" and "kernels.ptx" in before
    logosc("build", program, "-o", folder, "--require", "flash_decode", status=1)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before
