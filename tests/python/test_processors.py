"""The products of each `--arch`: compiled, and run wherever this machine or qemu can."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

INSTRUCTIONS = {
    "x86-64-v2": r"\bpmaddubsw\b.*%xmm",
    "x86-64-v3": r"\bvpmaddubsw\b.*%ymm",
    "x86-64-v4": r"\bvpmaddubsw\b.*%zmm",
    "avx-vnni": r"\{vex\}\s+vpdpbusd\b.*%ymm",
    "avx512-vnni": r"\bvpdpbusd\b.*%zmm",
    "neon": r"\b(mla|mul)\b.*\.4s",
    "neon-dotprod": r"\bsdot\b.*\.16b",
}

# Each format, for one row and for a block, at sizes that no tile divides.
PRODUCTS = [(rows, weights) for rows in ("One", "Many") for weights in ("q8_0", "q4_0", "q5_0")]
PROGRAM = "\n".join(
    [
        "## Main",
        "Let One be a 1 by 160 input tensor of Real.",
        "Let Many be an 11 by 160 input tensor of Real.",
        "Let W be a random 37 by 160 tensor with seed 1.",
        *(
            f"Let {rows}_{name} be ({rows} rounded to int8) projected by (W rounded to {name})."
            for rows, name in PRODUCTS
        ),
    ]
)


@pytest.fixture(scope="module")
def tools(root):
    """The folder of the compiler that built logosc, which also has LLVM's tools."""
    cache = (root / "build" / "CMakeCache.txt").read_text()
    return Path(re.search(r"^CMAKE_CXX_COMPILER:\w+=(.*)", cache, re.MULTILINE)[1]).parent


@pytest.fixture
def program(tmp_path):
    (tmp_path / "products.lg").write_text(PROGRAM)
    return tmp_path / "products.lg"


def disassembly(tools, folder):
    [code] = [*folder.glob("*.so"), *folder.glob("*.o")]
    words = [tools / "llvm-objdump", "--disassemble", "--no-show-raw-insn", code]
    return subprocess.check_output(words, text=True)


def verify_where_it_runs(root, program, arch, *options):
    words = [root / "build" / "logosc", "verify", program, "--arch", arch, *options]
    result = subprocess.run(words, capture_output=True, text=True)
    if "this machine cannot run" in result.stderr:
        pytest.skip(f"this machine cannot run {arch}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("arch", INSTRUCTIONS)
def test_each_product_holds_its_instruction(logosc, tools, program, tmp_path, arch):
    logosc("build", program, "--arch", arch, "-o", tmp_path / "built")
    listing = disassembly(tools, tmp_path / "built")
    products = re.findall(r"<logos_\w*matmul\w*>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL)
    assert products and all(re.search(INSTRUCTIONS[arch], each) for each in products)


@pytest.mark.parametrize("arch", INSTRUCTIONS)
def test_each_agrees_with_the_reference_where_it_runs(root, program, arch):
    verify_where_it_runs(root, program, arch)


# More rows than one tile, a depth of several runs, and columns that end in part of a panel.
TALL = """## Main
Let n be a size up to 139.
Let X be a n by 602 input tensor.
Let Rest be a n by 201 input tensor.
Let W be a random 201 by 602 tensor with seed 1.
Let Y be X projected by W plus Rest.
"""


@pytest.mark.parametrize("weights", ["", "--weights f16", "--weights bf16 --fast"])
@pytest.mark.parametrize("arch", ["x86-64-v3", "x86-64-v4", "avx512-bf16"])
def test_a_tall_product_agrees_with_the_reference(root, tmp_path, arch, weights):
    (tmp_path / "tall.lg").write_text(TALL)
    verify_where_it_runs(root, tmp_path / "tall.lg", arch, "--no-precision", *weights.split())


@pytest.mark.parametrize(("option", "is_used"), [("--fast", True), ("--activations=bf16", False)])
def test_only_fast_may_flush_subnormals_in_a_bf16_dot(logosc, tools, tmp_path, option, is_used):
    (tmp_path / "tall.lg").write_text(TALL)
    options = ("--arch", "avx512-bf16", "--weights", "bf16", option)
    logosc("build", tmp_path / "tall.lg", *options, "-o", tmp_path / "built")
    assert ("vdpbf16ps" in disassembly(tools, tmp_path / "built")) == is_used


@pytest.mark.parametrize("arch", ["neon", "neon-dotprod"])
def test_aarch64_agrees_with_the_reference_under_qemu(root, logosc, tools, program, tmp_path, arch):
    if not (shutil.which("qemu-aarch64") and shutil.which("ld.lld")):
        pytest.skip("qemu-aarch64 and ld.lld are needed (Debian's qemu-user and lld)")
    folder = tmp_path / "built"
    logosc("build", program, "--arch", arch, "-o", folder)
    if not (folder / "kernels.o").exists():
        pytest.skip("this machine runs AArch64 itself")
    flags = "--no-default-config --target=aarch64-linux-gnu -ffreestanding -nostdlib -static -I."
    sources = [root / "tests/stand_ins/aarch64_start.c", "launcher.c", "kernels.o"]
    clang = next(tools.glob("clang-[0-9]*"))
    subprocess.run(
        [clang, *flags.split(), "-fuse-ld=lld", *sources, "-o", "main"], cwd=folder, check=True
    )

    random = np.random.default_rng(0)
    inputs = {"One": random.normal(size=(1, 160)), "Many": random.normal(size=(11, 160))}
    inputs = {name: values.astype(np.float32) for name, values in inputs.items()}
    plan = json.loads((folder / "plan.json").read_text())
    constants = (folder / "constants.bin").read_bytes()

    def contents(buffer):
        if buffer["role"] == "input":
            return inputs[buffer["name"]].tobytes()
        if buffer["role"] == "constant":
            return constants[buffer["data"]["offset"] :][: buffer["bytes"]]
        return bytes(buffer["bytes"])

    memory = subprocess.check_output(
        ["qemu-aarch64", "-cpu", "max", folder / "main"],
        input=b"".join(map(contents, plan["buffers"])),
    )
    starts = np.cumsum([0, *(buffer["bytes"] for buffer in plan["buffers"])])

    given, output = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file(inputs, given)
    logosc("run", program, "--target", "reference", "--input", given, "--output", output)
    assert len(plan["results"]) == len(PRODUCTS)
    for result in plan["results"]:
        expected = load_file(output)[result["name"]]
        found = np.frombuffer(memory, np.float32, expected.size, starts[result["buffer"]])
        np.testing.assert_allclose(found, expected.ravel(), atol=2e-5, err_msg=result["name"])
