"""Bodies, indices and layouts at their edges: each program runs, or is refused, as stated."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

ITEM = "a 1 by 3 tensor whose item at i and j is"
X = "Let X be the tensor [10, 30, 20]."
LOOP = "Let S be a 1 by 1 tensor.\n{}Show the loop over 3 rows t in which S at c and n becomes"
KEYS = "Let Q be a 1 by 1 tensor.\nLet V be transpose of the numbers from 1 to 8."
ATTEND = f"{KEYS}\nShow causal attention of Q over V and V with 1 head 1 group"
SIZED = "Let n be a size up to 8.\nLet X be a n by 4 input tensor.\n"
ROWS = 'Output a n by 4 tensor whose item at i and j is {} as "Y".'


@pytest.fixture
def program(tmp_path):
    def write(text):
        (tmp_path / "corner.lg").write_text(f"## Main\n{text}\n")
        return tmp_path / "corner.lg"

    return write


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"Let k be 3.\nShow {ITEM} the sum over k from j to k of k.", "[6, 5, 3]"),
        (LOOP.format("Let Old be S.\n") + " S[c, n] + t giving S[c, 1] - Old[c, 1].", "[1, 3, 6]"),
        (f"{X}\nShow the column count of (X padded with 0).", "3"),
        (f"Show {ITEM} true and j.", "[1, 1, 1]"),
        (f"Show {ITEM} true where j > 1 otherwise false.", "[0, 1, 1]"),
        (
            f"{X}\nLet I be the top 3 columns of X.\nShow I.\nShow {ITEM} X[1, I[1, j]].",
            "[2, 3, 1]\n[30, 20, 10]",
        ),
        (
            f"Let U be the tensor [9223372036854775807] of Int.\n{ATTEND} from 3"
            " for head h query q key k seeing k - q <= U[1, 1].",
            "[2]",
        ),
        (f"{X}\nShow a sample of X with seeds the tensor [1] of Int with top p 1e-60.", "[2]"),
    ],
)
def test_it_shows(logosc, program, text, shown):
    assert logosc("run", program(text)).stdout == shown + "\n"


FAR = "the tensor [1, 900000000] of Int"
EXPERTS = "projected by the experts (the tensor [[1], [99999999]] of Int) of the 2 in W"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (
            f"{ATTEND} from 1 through the pages {FAR} of 2 rows with a bidirectional prefix of 4.",
            504,
        ),
        (f"Let W be a 2 by 2 tensor.\nShow the last row of (W {EXPERTS}).", 504),
        (f"{ATTEND} from 6 among the rows {FAR} within a window of 2.", 208),
        (LOOP.format("") + " (S * 2)[c, n] giving 0.", 208),
        (f'{X}\nOutput X padded with 0 as "P".', 316),
        (f"Show {ITEM} [1, 2] contains j.", 316),
        (f"Show {ITEM} [1, 2, 3][j].", 316),
        (f"{X}\nSet X[2, 1] to 0.", 403),
    ],
)
def test_it_is_refused(logosc, program, text, code):
    assert f"E0{code}" in logosc("run", program(text), status=1).stderr


def test_an_index_that_could_wrap_is_refused(logosc, program):
    index = "max(i - relu(V[1, 1]) - relu(V[1, 1]), 1)"
    text = SIZED + "Let V be a 1 by 1 input tensor of Int.\n" + ROWS.format(f"X[{index}, j]")
    assert "E0317" in logosc("check", program(text), status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        SIZED
        + ROWS.format("X[max(i - 1, 1), j] / sqrt(n) + X[(i + 1) clamped between 1 and n, j]"),
        """Let Q be a 2 by 4 tensor.
Let V be a 12 by 4 tensor.
Let B be a 2 by 9 tensor.
Let I be a 2 by 9 tensor of Int.
Let Y be causal attention of Q over V and V with 1 head 1 group from 8
    through the pages I of 1 row for head h query q key k row r scoring s as s + B[r, k].""",
        """Let X be a 3 by 8 tensor.
Let T be a 5 by 8 tensor.
Let I be a 3 by 1 tensor of Int.
Set rows I of T to a 3 by 8 tensor whose item at i and j is
    the sum over k from 1 to j of X[i, k].""",
        """Let X be a 2 by 3 input tensor.
Let I be the top 2 columns of X.
Output I as "a".
Output I as "b" counting from 0.
Output X as "c" with rows 8 apart.""",
    ],
)
@pytest.mark.parametrize("target", [[], ["--target=ptx", "--simulate"]], ids=["cpu", "ptx"])
def test_it_equals_the_reference(logosc, program, text, target):
    logosc("verify", program(text), *target)


def test_each_output_has_its_own_layout(logosc, program, tmp_path):
    file = program(
        'Let I be a 1 by 2 input tensor of Int.\nLet J be I + 1.\nOutput J as "a".\n'
        'Output J as "b" counting from 0.'
    )
    logosc("build", file, "-o", tmp_path / "out")
    plan = json.loads((tmp_path / "out" / "plan.json").read_text())
    layouts = [plan["buffers"][result["buffer"]]["layout"] for result in plan["results"]]
    assert [layout["counts_from"] for layout in layouts] == [1, 0]


def test_a_given_expert_is_checked_though_its_row_is_narrowed(logosc, program, tmp_path):
    file = program(
        "Let W be a 2 by 2 tensor.\nLet I be a 2 by 1 tensor of Int.\n"
        "Show the last row of (W projected by the experts I of the 2 in W)."
    )
    save_file({"I": np.array([[1], [99999999]])}, tmp_path / "in.safetensors")
    assert "E0504" in logosc("run", file, "--input", tmp_path / "in.safetensors", status=1).stderr


def test_division_outside_an_index_costs_no_tiles(logosc, program):
    file = program(
        "Let Q be a 96 by 8 tensor.\nLet Y be causal attention of Q over Q and Q"
        " with 1 head 1 group from 1 within chunks of 64 capped at 30."
    )
    assert "in 48 by 8 tiles, 64 deep" in logosc("run", file, "--emit=plan").stdout
