"""A program's names and comments stay text in all that is generated, as the real tools see it."""

import ast
import json
import os
import re
import subprocess
from html.parser import HTMLParser

import pytest
from test_gpu_code import check_metal, check_ptx, tool
from test_spyre import FORMS, SIMULATE

TENSORS = ["kernel", "import", "float4", "class", "restrict", "NULL", "tl", "task", "lane", "half"]

# Several are the same once they are made identifiers.
OUTPUTS = ["a b", "a.b", "a_b", "a_b_2", "é", "è", "S", "*/ 1", "x\\\\", "</script>", "__LINE__"]

# If any INJECTED escaped from its comment, no compiler would take it.
COMMENTS = [
    "*/ INJECTED /* naïve",
    "\"\"\" INJECTED '''",
    "</pre></title></svg><script>INJECTED</script><!-- &amp;",
    "\x0b INJECTED \x0c INJECTED \x85 INJECTED \u2028 INJECTED \u2029 INJECTED \u202e",
    "} func.func @INJECTED( .visible .entry INJECTED( {0} %s",
    "ends in a backslash \\",
    "ends in a trigraph ??/",
]
FILES = ["café\rINJECTED\u2028INJECTED\n#error INJECTED \\.lg", os.fsdecode(b"caf\xe9 <i>*.lg")]


@pytest.fixture(params=FILES, ids=["line ends", "not UTF-8"])
def program(request, tmp_path):
    lines = [f"Let {name} be a 2 by 8 input tensor of Real." for name in TENSORS]
    lines += [
        "Let int be an input from 1 to 2.",
        'Let def be a 4 by 8 state tensor of Real named "*/ é".',
        f"Let V0 be operator({' + '.join(TENSORS)}).",
        "Set rows from int of def to V0.",
    ]
    lines += [f"Let V{i + 1} be V{i} * 0.5.  # {text}" for i, text in enumerate(COMMENTS)]
    lines += [f'Output V{len(COMMENTS)} + {i} as "{name}".' for i, name in enumerate(OUTPUTS)]
    function = ["## To operator (void: a tensor):", "    Return relu of void."]
    file = tmp_path / request.param
    file.write_text("\n".join([*function, "## Main", *lines, ""]), encoding="utf-8")
    return file


@pytest.fixture
def built(logosc, program, tmp_path):
    def build(target):
        logosc("build", program, "--target", target, "-o", tmp_path / target)
        return tmp_path / target

    return build


def assert_only_in_comments(file, marker):
    """To any tool, whatever it takes for the end of a line."""
    quoting = [line for line in file.read_text("ascii").splitlines() if "INJECTED" in line]
    assert quoting
    assert all(line.startswith(marker) and not line.endswith(("\\", "??/")) for line in quoting)


def check_header(folder):
    for language in ("c", "c++"):
        tool("cc", "-x", language, "-trigraphs", "-Werror", "-fsyntax-only", folder / "logos.h")
    named = re.findall(r"^  LOGOS_BUFFER_\w+ = (\d+),", (folder / "logos.h").read_text(), re.M)
    assert len(set(named)) == len(TENSORS) + len(OUTPUTS) + 1


def test_in_c_and_llvm_ir(built):
    folder = built("cpu")
    check_header(folder)
    assert_only_in_comments(folder / "kernels.ll", ";")
    assert "</script>" in json.dumps(json.loads((folder / "plan.json").read_text("utf-8")))


def test_in_ptx_and_its_launcher(built):
    folder = built("ptx")
    check_header(folder)
    tool("cc", "-Wall", "-Werror", "-fsyntax-only", folder / "launcher.c")
    check_ptx(folder, "sm_80")
    assert_only_in_comments(folder / "kernels.ptx", "//")


def test_in_metal(built):
    folder = built("msl")
    check_metal(folder)
    assert_only_in_comments(folder / "kernels.metal", "//")


def test_in_triton_and_ktir(built):
    folder = built("spyre")
    assert "INJECTED" not in ast.dump(ast.parse((folder / "kernels.py").read_bytes()))
    assert_only_in_comments(folder / "kernels.py", "#")
    whole = folder / "all.txt"
    whole.write_bytes(b"".join(file.read_bytes() for file in folder.glob("*.mlir")))
    assert_only_in_comments(whole, "//")


@pytest.mark.parametrize("program", FILES[:1], ids=["line ends"], indirect=True)
@pytest.mark.parametrize("form", FORMS)
def test_spyre_s_interpreters_run_them(logosc, program, form):
    logosc("verify", program, *SIMULATE, "--arch", form)


def test_in_the_page(pytestconfig, program, tmp_path):
    # What it prints has the file's name as it is, which need not be UTF-8.
    command = [
        pytestconfig.getoption("logosc"),
        "explain",
        program,
        "--html",
        tmp_path / "page.html",
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_bytes().decode())
    assert not tags & {"script", "i"}
    assert any(COMMENTS[2] in text for text in texts)
