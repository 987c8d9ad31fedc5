"""The int8 products of each `--arch`: compiled, and run wherever this machine or qemu can."""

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


@pytest.mark.parametrize("arch", INSTRUCTIONS)
def test_each_product_holds_its_instruction(logosc, tools, program, tmp_path, arch):
    logosc("build", program, "--arch", arch, "-o", tmp_path / "built")
    [code] = [*tmp_path.glob("built/*.so"), *tmp_path.glob("built/*.o")]
    listing = subprocess.check_output(
        [tools / "llvm-objdump", "--disassemble", "--no-show-raw-insn", code], text=True
    )
    products = re.findall(r"<logos_\w*matmul\w*>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL)
    assert products and all(re.search(INSTRUCTIONS[arch], each) for each in products)


@pytest.mark.parametrize("arch", INSTRUCTIONS)
def test_each_agrees_with_the_reference_where_it_runs(root, program, arch):
    words = [root / "build" / "logosc", "verify", program, "--arch", arch]
    result = subprocess.run(words, capture_output=True, text=True)
    if "this machine cannot run" in result.stderr:
        pytest.skip(f"this machine cannot run {arch}")
    assert result.returncode == 0, result.stderr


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
