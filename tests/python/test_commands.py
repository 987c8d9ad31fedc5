"""The commands that take a program's file, as a user calls them."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

LAYER = """# A residual, a norm and a product
## Main
Let X be a 3 by 20 tensor of Real.
Let R be a 3 by 20 tensor of Real.
Let G be a 1 by 20 tensor of Real.
Let W be a 20 by 7 tensor of Real.
Let H be X plus R.
Let N be rmsnorm of H with weight G.
Let Y be N matmul W.
"""

BRANCHING = """## Main
Let X be a 1 by 5 tensor of Real.
Let Y be sigmoid of X.
If argmax of Y is at least 1:
    Let Z be silu of Y.
    Show Z.
"""

OWN_CLASS = """# A hyperbolic tangent of a sine

Both in one pass.

## Main
Let X be a 2 by 8 tensor of Real.
Let S be sin of X.
Let Y be tanh of S.
"""


@pytest.fixture
def write(tmp_path):
    def save(text, name="program.lg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def layer(write):
    return write(LAYER, "layer.lg")


@pytest.fixture
def inputs():
    shapes = {"X": (3, 20), "R": (3, 20), "G": (1, 20), "W": (20, 7)}
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def explained(logosc, *words):
    return json.loads(logosc("explain", *words, "--json").stdout)


def test_help_has_examples(logosc):
    assert "logosc run examples/attention.lg" in logosc("--help").stdout
    assert "--max-tokens" in logosc("generate", "--help").stdout
    assert logosc("--version").stdout.startswith("logosc ")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "a command is needed"),
        ("fly", "fly"),
        ("run", "FILE"),
        ("run layer.lg --target tpu", "tpu"),
        ("run layer.lg --threads 0", "--threads"),
        ("run layer.lg --set T", "NAME=VALUE"),
        ("run layer.lg --input x.npy", "NAME=file.npy"),
        ("run layer.lg --disable add_nrom", "add_norm"),
        ("run layer.lg --require add_nrom", "add_norm"),
        ("run layer.lg --arch sm_80", "sm_80"),
        ("build layer.lg -o out --target ptx --arch sm_7", "sm_7"),
        ("run layer.lg --reverse-threads", "--simulate"),
        ("explain layer.lg --context 8", "for a model"),
        ("bench layer.lg --decode 8", "for a model"),
        ("build layer.lg", "-o DIR"),
        ("classes add_nrom", "add_norm"),
    ],
)
def test_a_wrong_command_line_exits_with_2(logosc, layer, words, message):
    done = logosc(*words.split(), status=2, cwd=layer.parent)
    assert message in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run absent.lg", "absent.lg"),
        ("explain absent.lg", "absent.lg"),
        ("run layer.lg --input absent.safetensors", "absent.safetensors"),
        ("run layer.lg --keep Absent", "Absent"),
        ("run layer.lg --output absent/out.safetensors", "absent/out.safetensors"),
        ("explain layer.lg --target reference", "no kernels"),
        ("verify layer.lg --target reference", "--target"),
        ("build layer.lg -o layer.lg", "layer.lg"),
    ],
)
def test_a_fault_exits_with_1(logosc, layer, words, message):
    assert message in logosc(*words.split(), status=1, cwd=layer.parent).stderr
    assert layer.read_text() == LAYER


@pytest.mark.parametrize(("target", "stored"), [("cpu", np.float32), ("reference", np.float64)])
def test_run_reads_and_writes_tensor_files(logosc, layer, inputs, target, stored):
    folder = layer.parent
    np.save(folder / "w.npy", inputs["W"])
    save_file({name: inputs[name] for name in "XRG"}, folder / "in.safetensors")
    words = "--input in.safetensors --input W=w.npy --keep H --output out.safetensors"
    logosc("run", *words.split(), layer, "--target", target, cwd=folder, env={})

    found = load_file(folder / "out.safetensors")
    total = inputs["X"].astype(np.float64) + inputs["R"]
    normed = total / np.sqrt((total**2).mean(1, keepdims=True) + 1e-6) * inputs["G"]
    assert {name: each.dtype for name, each in found.items()} == {"H": stored, "Y": stored}
    np.testing.assert_allclose(found["H"], total, atol=1e-6)
    np.testing.assert_allclose(found["Y"], normed @ inputs["W"], atol=1e-5)


def test_a_tensor_cannot_be_given_twice(logosc, layer, inputs):
    given = layer.with_name("in.safetensors")
    save_file(inputs, given)
    assert "two inputs" in logosc("run", layer, "--input", given, "--input", given, status=1).stderr


def test_run_says_what_it_computed_if_nothing_is_shown(logosc, layer):
    done = logosc("run", layer)
    assert done.stdout == "" and "Y (3 by 7)" in done.stderr


def test_check_lists_the_shapes(logosc, layer):
    assert "layer.lg:9  Y  a 3 by 7 tensor of Real\n" in logosc("check", layer).stdout


@pytest.mark.parametrize("target", ["cpu", "ptx"])
def test_explain_follows_a_run_that_branches(logosc, write, target):
    program = write(BRANCHING)
    report = explained(logosc, program, "--target", target, "--no-fuse")
    assert [kernel["lines"] for kernel in report["kernels"]] == [[3], [4], [5]]
    assert "(graph 2 of 2)" in logosc("explain", program, "--target", target).stdout


def test_a_number_that_changes_in_a_loop_needs_no_kernel_for_each_pass(logosc, write):
    program = write(
        "## Main\nLet X be the tensor [1, 2].\nLet Z be a 1 by 2 tensor of Real.\n"
        "Repeat for i from 1 to 6:\n    Let Y be (X plus Z) scaled by (i * 0.5).\n"
        "    If item 1 of Y is at least 2.5:\n        Show Y.\n"
    )
    assert logosc("run", program).stdout == "[2.5, 5]\n[3, 6]\n"
    assert explained(logosc, program)["distinct_kernels"] == 2


def test_a_program_that_branches_on_a_tensor_is_not_one_graph(logosc, write):
    program = write(BRANCHING)
    assert "1 by 5" in logosc("check", program).stdout
    assert "agrees" in logosc("verify", program).stdout
    assert "silu" in logosc("run", program, "--emit", "graph").stdout
    assert (
        "program.lg:4:" in logosc("build", program, "-o", program.parent / "out", status=1).stderr
    )
    assert not (program.parent / "out").exists()


def test_emit_prints_each_level(logosc, layer):
    levels = [
        logosc("run", layer, "--emit", each).stdout for each in ("graph", "plan", "tiles", "code")
    ]
    assert "rmsnorm" in levels[0] and all(levels) and len(set(levels)) == 4


def test_explain_sets_the_plan_beside_the_unfused_one(logosc, layer):
    fused, unfused = explained(logosc, layer), explained(logosc, layer, "--no-fuse")
    assert [kernel["lines"] for kernel in unfused["kernels"]] == [[7], [8], [9]]
    assert unfused["kernels"][0]["bytes"] == 3 * (3 * 20 * 4)
    assert fused["unfused"] == {"launches": 3, "bytes": unfused["bytes"]}
    assert sum(kernel["unfused"]["bytes"] for kernel in fused["kernels"]) == unfused["bytes"]
    assert fused["bytes"] < unfused["bytes"]
    assert "add_norm" in fused["kernels"][0]["classes"]
    assert fused["memory"]["inputs"] == 4 * (60 + 60 + 20 + 140)
    text = logosc("explain", layer).stdout
    assert "layer.lg:8  Let N be rmsnorm of H with weight G." in text and "Peak memory" in text


def test_explain_reports_a_copy_that_a_write_forces(logosc, write):
    program = write(
        "## Main\nLet T be a 4 by 6 tensor of Real.\nLet V be a 1 by 6 tensor of Real.\n"
        "Let Old be T.\nSet row 2 of T to V.\nLet Y be T plus Old.\n"
    )
    [copy] = explained(logosc, program)["copies"]
    assert (copy["sentence"]["line"], copy["bytes"]) == (5, 4 * 6 * 4)
    assert "Copied 96 B" in logosc("explain", program).stdout


@pytest.mark.parametrize("command", ["run", "check", "explain", "verify", "bench"])
def test_require_fails_unless_the_class_fires(logosc, layer, command):
    words = [command, layer, "--require", "add_norm"]
    logosc(*words)
    assert "add_norm is required" in logosc(*words, "--disable", "add_norm", status=1).stderr


def test_classes_are_answered_by_compiling(logosc):
    def answer(*words):
        [found] = json.loads(logosc("classes", *words, "--json").stdout)["classes"]
        return found["targets"]["cpu"], found["reasons"].get("cpu")

    assert answer("add_norm") == ("fused", None)
    assert answer("flash_decode") == ("single", None)
    verdict, reason = answer("add_norm", "--disable", "add_norm")
    assert verdict == "parts" and "switched off" in reason


def test_a_users_class_joins_the_registry(logosc, write):
    own = write(OWN_CLASS, "classes/tanh_of_sine.lg")
    write("# Some day\n\nNot written yet.\n", "classes/some_day.lg")
    logosc("run", own, "--classes", own.parent, "--require", "tanh_of_sine")
    shown = logosc("classes", "tanh_of_sine", "--classes", own.parent).stdout
    assert "Both in one pass." in shown and ["cpu", "fused"] in map(str.split, shown.splitlines())
    assert "no exemplar yet" in logosc("classes", "some_day", "--classes", own.parent).stdout


def test_the_class_table_has_an_answer_and_a_reason_for_everything(logosc, root):
    classes = json.loads(logosc("classes", "--json").stdout)["classes"]
    files = sorted(file.stem for file in (root / "fusion" / "classes").glob("*.lg"))
    assert [each["id"] for each in classes] == files
    for each in classes:
        for target, verdict in each["targets"].items():
            assert verdict in ("fused", "single", "parts", "refused", "inapplicable")
            assert verdict in ("fused", "single") or each["reasons"][target]
            assert verdict != "fused" or each["exemplars"]


def test_verify_names_the_first_kernel_that_differs(logosc, write):
    program = write(
        "## Main\nLet X be a 3 by 50 tensor of Real.\n"
        "Let Exact be relu of X.\nLet Rounded be sigmoid of Exact.\nLet Y be silu of Rounded.\n"
    )
    assert "3 values from 3 launches" in logosc("verify", program, "--no-fuse").stdout
    fault = logosc("verify", program, "--no-fuse", "--tolerance", 1e-12, status=1).stderr
    second = explained(logosc, program, "--no-fuse")["kernels"][1]["name"]
    assert "program.lg:4:" in fault and "launch 2" in fault and second in fault


def test_verify_draws_rows_and_positions_that_exist(logosc, write):
    program = write(
        """## Main
        Let count be a size up to 9.
        Let position be an input from 1 to 12.
        Let Ids be a count by 1 input tensor of Int.
        Let Table be a 3 by 5 input tensor of Real.
        Let Cache be a 12 by 5 state tensor of Real.
        Let Found be sqrt of (rows Ids of Table).
        Set rows from position of Cache to Found.
        Let Y be causal attention of Found over Cache and Cache with 1 head 1 group from position.
        Output Y.
        """.replace("        ", "")
    )
    for seed in range(3):
        assert "agrees" in logosc("verify", program, "--seed", seed).stdout


@pytest.mark.parametrize(("kind", "start", "pairs"), [("full", "", 25), ("causal", " from 1", 15)])
def test_bench_counts_attention_within_each_sequence(logosc, tmp_path, kind, start, pairs):
    (tmp_path / "batch.lg").write_text(f"""## Main
Let Q be a 3 by 5 by 8 tensor of Real.
Let Y be {kind} attention of Q over Q and Q with 2 heads 2 groups{start}.
""")
    run = json.loads(logosc("bench", tmp_path / "batch.lg", "--json", "--threads=1").stdout)["run"]
    assert run["flops"] == 2 * 3 * pairs * (8 + 8)


def test_bench_profiles_a_program(logosc, layer):
    run = json.loads(logosc("bench", layer, "--json").stdout)["run"]
    assert run["seconds"] > 0 and run["flops"] == 2 * 3 * 20 * 7
    kernels = {kernel["name"] for kernel in explained(logosc, layer)["kernels"]}
    assert {kernel["name"] for kernel in run["profile"]} == kernels


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for name, value in attributes if name in ("href", "src")}

    def handle_data(self, data):
        self.text += data


def test_the_page_leaves_out_lines_that_are_far_from_any_launch(logosc, write):
    remarks = "".join(f"# remark {n}.\n" for n in range(20))
    program = write(f"## Main\nLet X be a 4 by 8 tensor.\n{remarks}Let Y be relu of X.\n")
    logosc("explain", program, "--html", program.parent / "page.html")
    text = Page((program.parent / "page.html").read_text()).text
    assert "remark 12." in text and "remark 11." not in text and text.count("⋮") == 1


def test_the_page_stands_alone_and_keeps_text_as_text(logosc, write):
    markup = '</pre></title><script>alert("&amp;")</script>'
    program = write(LAYER.replace("N matmul W.", f"N matmul W.  # {markup}"), "<img src=x>.lg")
    logosc("explain", program, "--html", program.parent / "page.html")
    page = Page((program.parent / "page.html").read_text())
    assert "svg" in page.tags and not page.tags & {"script", "img", "link"}
    assert all(link.startswith("#") for link in page.links)
    assert markup in page.text and "add_norm" in page.text
