"""The Python package's programs, against NumPy and PyTorch."""

import ast
import gc
import os
import resource
import signal
import sys
import textwrap
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import logosc
import numpy as np
import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.filterwarnings("error::logosc.CopyWarning")

LAYER = """
## Main
Let count be a size up to 70.
Let X be a count by 96 input tensor of Real.
Let Gain be a 1 by 96 input tensor of Real.
Let W be a 37 by 96 input tensor of Real.
Output silu of ((rmsnorm of X with weight Gain) projected by W) as "Y".
"""
TOTAL = """
## Main
Let count be a size up to 9.
Let X be a count by 3 input tensor of Real.
Let Total be a 3 by 1 state tensor of Real.
Output the loop over count rows t in which Total at c and n becomes Total[c, n] + X[t, c]
    giving Total[c, 1] as "Running".
"""
generator = torch.Generator().manual_seed(0)
X, GAIN, W = (torch.randn(shape, generator=generator) for shape in [(70, 96), (96,), (37, 96)])
TARGETS = [{}, {"target": "reference"}, {"target": "ptx", "simulate": True}]


def expected(x, w=W):
    return F.silu(F.rms_norm(x.float(), [96], GAIN, 1e-6) @ w.T)


def close(found, wanted):
    torch.testing.assert_close(torch.as_tensor(found).float(), wanted, atol=1e-4, rtol=1e-4)


def program(*sentences, **options):
    return logosc.compile("\n".join(["## Main", *sentences]), **options)


@pytest.fixture(scope="module")
def layer():
    return logosc.compile(LAYER, weights={"Gain": GAIN, "W": W})


@pytest.mark.parametrize("options", [*TARGETS, {"fuse": False, "threads": 3}], ids=str)
def test_any_row_count_with_weights_or_inputs(options):
    frozen = logosc.compile(LAYER, weights={"Gain": GAIN, "W": W}, **options)
    free = logosc.compile(LAYER, **options)
    assert (frozen.inputs, free.inputs) == (("X",), ("X", "Gain", "W"))
    for rows in (53, 1, 70, 2):
        close(frozen(X[:rows]), expected(X[:rows]))
    close(free(X[:5], W=W, Gain=GAIN), expected(X[:5]))


def test_results_are_of_the_callers_kind(layer):
    assert isinstance(layer(X), torch.Tensor)
    found = layer(X.numpy())
    assert (type(found), found.dtype, found.flags.writeable) == (np.ndarray, np.float32, True)
    close(layer(X.reshape(7, 10, 96)), expected(X))
    close(layer(X[3]), expected(X[3:4]))
    close(layer(X[:2].tolist()), expected(X[:2]))
    close(layer([*range(96)]), expected(torch.arange(96)[None]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_inputs_are_widened_exactly(layer, dtype):
    assert torch.equal(layer(X.to(dtype)), layer(X.to(dtype).float()))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_an_input_is_read_where_it_lies(tmp_path, dtype):
    """A copy of this sparse, read-only file would take gigabytes."""
    rows = 2**22
    with (tmp_path / "table").open("wb") as file:
        file.seek((rows - 1) * 256 * np.dtype(dtype).itemsize)
        np.arange(256, dtype=dtype).tofile(file)
    table = np.memmap(tmp_path / "table", dtype, "r", shape=(rows, 256))
    kind = "Int" if dtype == "int64" else "Real"
    last = program(
        f"Let T be a {rows} by 256 input tensor of {kind}.", "Let R be the last row of T."
    )
    before = page_faults()
    assert last(table).tolist() == [list(range(256))]
    assert page_faults() - before < 20_000


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (X.T.contiguous().T, "not contiguous"),
        (X.numpy()[::-1], "not contiguous"),
        (X[:1].expand(4, 96), "not contiguous"),
        (torch._neg_view(X), "not contiguous"),
        (X.double(), "float64, not float32"),
        (X.numpy().astype(">f4"), "byte-swapped float32"),
    ],
    ids=range(6),
)
def test_a_copy_is_announced_and_right(layer, given, reason):
    with pytest.warns(logosc.CopyWarning, match=f"X is {reason}") as caught:
        found = layer(given)
    assert caught[0].filename == __file__
    close(found, expected(torch.tensor(given.tolist())))


@pytest.mark.parametrize(
    ("given", "kind", "words"),
    [
        (X.int(), logosc.Error, "the tensor given is 70 by 96 of Int"),
        (X[:, :95].contiguous(), logosc.Error, "X must be 70 by 96 of Real"),
        (X.repeat(2, 1), logosc.Error, "count must be from 1 to 70, but it is 140"),
        (X[:0], ValueError, "X is empty"),
        (X.to("meta"), ValueError, "X is on meta"),
        (X.to_sparse(), TypeError, "X is sparse"),
        (X.numpy() * 1j, TypeError, "X is complex64"),
        (np.ma.masked_less(X.numpy(), 0), TypeError, "X has a mask"),
        (None, TypeError, "X must be a tensor"),
    ],
    ids=range(9),
)
def test_an_unusable_input_is_refused(layer, given, kind, words):
    with pytest.raises(kind, match=words):
        layer(given)
    close(layer(X), expected(X))


def test_a_wrong_call_is_refused(layer):
    for tensors, named, words in [
        ([], {}, "no tensor is given for X"),
        ([X, X], {}, "2 tensors are given"),
        ([X], {"X": X}, "X is given twice"),
        ([X], {"W": W}, "takes no 'W'"),
    ]:
        with pytest.raises(TypeError, match=words):
            layer(*tensors, **named)


def test_a_gradient_is_never_dropped_silently(layer):
    tracked = X.clone().requires_grad_()
    assert layer(tracked).requires_grad
    with torch.no_grad():
        close(layer(tracked), expected(X))


@pytest.mark.parametrize("options", TARGETS[:2], ids=str)
def test_weights_are_taken_as_they_were(options):
    w, table = torch.nn.Parameter(W.clone()), torch.ones(2100, 1024)
    frozen = logosc.compile(LAYER, weights={"Gain": GAIN, "W": w}, **options)
    look_up = program(
        "Let place be an input from 1 to 9.",
        'Output row place of the weight "T" as "R".',
        weights={"T": table},
        **options,
    )
    w.data.zero_(), table.zero_()
    del w, table
    gc.collect()
    close(frozen(X), expected(X))
    close(frozen(X[:1]), expected(X[:1]))
    assert look_up(place=9).sum() == 1024


def test_a_wrong_weight_is_named():
    for weights, words in [
        ({"W": W.T}, "W must be 37 by 96 of Real, but the weight given is 96 by 37"),
        ({"w": W}, '"w"'),
        ({"X": X}, "X cannot be a weight"),
    ]:
        with pytest.raises(logosc.Error, match=words):
            logosc.compile(LAYER, weights=weights)


@pytest.mark.parametrize("options", TARGETS, ids=str)
def test_state_lasts_across_shapes_until_reset(options):
    total = logosc.compile(TOTAL, **options)
    x = X[:9, :3].contiguous()
    for _ in range(2):
        parts = [total(x[:4]), total(x[4:5]), total(x[5:])]
        close(torch.cat(parts), x.cumsum(0))
        total.reset()


@pytest.mark.parametrize("options", TARGETS[:2], ids=str)
def test_results_share_nothing(options):
    step = program(
        "Let place be an input from 1 to 2.",
        "Let X be a 1 by 2 input tensor of Real.",
        "Let T be a 2 by 2 input tensor of Real.",
        "Let S be a 2 by 2 state tensor of Real.",
        "Set row place of T to X. Set row place of S to X.",
        "Let Y be X * 2.",
        'Output X. Output T. Output S. Output Y. Output Y as "Z".',
        **options,
    )
    x, table = np.array([[1, 2]], np.float32), np.zeros((2, 2), np.float32)
    first = step(x, table, place=1)
    assert first.T.tolist() == first.S.tolist() == [[1, 2], [0, 0]]
    for index, result in enumerate(first):
        result[:] = index
    later = [step(x * 3, table, place=2) for _ in range(4)][-1]
    del step
    assert [set(result.flat) for result in first] == [{index} for index in range(5)]
    assert (x.tolist(), table.any(), later.S.tolist()) == ([[1, 2]], False, [[1, 2], [3, 6]])


def test_numbers_and_the_callers_formats():
    look_up = program(
        "Let count be a size up to 4.",
        "Let shift be an input from 1 to 2.",
        "Let Table be a 70 by 96 input tensor of Real stored as bf16.",
        "Let Ids be a count by 1 input tensor of Int counting from 0.",
        'Output rows Ids of Table as "Found" stored as bf16.',
        'Output argmax of row shift of Table as "Best" stored as i32 counting from 0.',
    )
    table, ids = X.bfloat16(), torch.tensor([69, 0, 5])
    found, best = look_up(table, ids, shift=2)
    assert torch.equal(found, table[ids]) and found.dtype == torch.bfloat16
    assert (best.item(), best.dtype) == (table[1].argmax(), torch.int32)
    with pytest.warns(logosc.CopyWarning, match="float32, not bfloat16|int32, not int64"):
        found = look_up.results(X.numpy(), ids.int().numpy(), shift=1)["Found"]
    assert np.array_equal(found, table[ids].float())
    for named, words in [({}, "no number is given for shift"), ({"shift": 3}, "from 1 to 2")]:
        with pytest.raises(logosc.Error, match=words):
            look_up(table, ids, **named)
    for shift, kind in [(1.5, TypeError), (2**63, ValueError)]:
        with pytest.raises(kind, match="^shift "):
            look_up(table, ids, shift=shift)
    with pytest.raises(logosc.Error, match="from 0 to 69, but it is 70"):
        look_up(table, [70], shift=1)


def test_an_indented_text_may_have_windows_line_ends():
    total = logosc.compile(textwrap.indent(TOTAL, "    ").replace("\n", "\r\n"))
    assert total([[1, 2, 3]] * 2).tolist() == [[1, 2, 3], [2, 4, 6]]


def test_the_stubs_name_what_the_module_has():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    def declared(node):
        return {each.name: each for each in node.body if hasattr(each, "name")}

    def constants(node):
        return {each.target.id for each in node.body if isinstance(each, ast.AnnAssign)}

    module = ast.parse(Path(logosc.__file__).with_name("_core.pyi").read_text())
    stubs = declared(module)
    assert set(stubs) | public(constants(module)) == public(vars(logosc._core))
    for name, stub in stubs.items():
        if isinstance(stub, ast.ClassDef):
            assert public(declared(stub)) == public(vars(getattr(logosc._core, name))), name


def test_a_plain_declaration_is_never_baked_in():
    declared = "Let X be a 1 by 2 tensor of Real stored as f16."
    x = np.array([3, 4], np.float16)
    assert program(declared, "Let Y be X * the tensor [1, 2].")(x).tolist() == [[3, 8]]
    branching = f"## Main\n{declared}\nIf item 1 of X > 0:\n    Show X * 2.\n"
    with pytest.raises(logosc.Error, match="<program>:3"):
        logosc.compile(branching)
    lines = []
    logosc.run(branching, {"X": x}, show=lines.append)
    assert lines == ["[6, 8]"]


def test_a_file_its_errors_and_its_warnings(tmp_path):
    file = tmp_path / "é.lg"
    file.write_text('## Main\nLet X be a 1 by the setting "width" tensor.\nLet Y be X matmul X.\n')
    with pytest.raises(logosc.Error, match=r"é.lg:3:\d+: error\[E0"):
        logosc.compile(file, settings={"width": 2})
    with pytest.raises(logosc.Error, match="widht"):
        logosc.compile(file, settings={"width": 1, "widht": 2})
    with pytest.warns(logosc.CompileWarning, match="W0003") as caught:
        square = logosc.compile(str(file), settings={"width": 1}, cache_as="f16")
    assert (square([3.0]).item(), caught[0].filename) == (9, __file__)


def test_options_reach_the_compiler(layer):
    weights = {"Gain": GAIN, "W": W}
    rounded = logosc.compile(LAYER, weights=weights, weights_as="bf16")
    close(rounded(X), expected(X, W.bfloat16().float()))
    unfused = logosc.compile(LAYER, weights=weights, fuse=False, threads=np.int64(1))
    assert len(unfused.explain(json=True)["kernels"]) > len(layer.explain(json=True)["kernels"])
    assert "projected by W" in layer.explain()
    for options, kind, words in [
        ({"thread": 2}, TypeError, "did you mean 'threads'"),
        ({"threads": "2"}, TypeError, "threads must be one whole number"),
        ({"threads": 0}, ValueError, "threads must be from 1"),
        ({"target": "gpu"}, ValueError, "target must be one of"),
        ({"target": "reference", "arch": "sm_80"}, logosc.Error, "arch needs"),
        ({"disable": "add_norm"}, TypeError, "takes a list"),
        ({"classes": [1]}, TypeError, "each of classes must be a str or a path"),
        ({"disable": ["add_nrom"]}, logosc.Error, "add_nrom"),
        ({"launch": "megakernel"}, logosc.Error, "not for cpu"),
    ]:
        with pytest.raises(kind, match=words):
            logosc.compile(LAYER, **options)


def test_threads_share_a_program_and_compile_their_own(layer):
    def work(rows):
        own = logosc.compile(LAYER, weights={"Gain": GAIN, "W": W}, kernel_cache=False)
        return [each(X[:rows]) for _ in range(50) for each in (layer, own)]

    with ThreadPoolExecutor(3) as pool:
        for rows, results in zip((1, 33, 70), pool.map(work, (1, 33, 70)), strict=True):
            close(torch.stack(results), expected(X[:rows]).expand(100, -1, -1))


def test_other_threads_run_during_a_call():
    """With no forced switches, the watcher sees the lock held only if a call lets go of the GIL."""
    product = program("Let X be a 512 by 512 input tensor.", "Let Y be X matmul X.")
    x, seen = np.ones((512, 512), np.float32), threading.Event()

    def watch():
        while not product._lock.locked():
            time.sleep(1e-4)
        seen.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        threading.Thread(target=watch, daemon=True).start()
        assert any(product(x) is None or seen.is_set() for _ in range(500))
    finally:
        sys.setswitchinterval(interval)


def test_a_forked_child_goes_on_with_its_own_state():
    total, busy = (logosc.compile(TOTAL, threads=2) for _ in range(2))
    ones = np.ones((2, 3), np.float32)
    total(ones)
    with warnings.catch_warnings(action="ignore"), busy._lock:
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(60)
                assert total(ones)[-1, 0] == 4
                del total
                with pytest.raises(logosc.Error, match="forked"):
                    busy(ones)
                status = 0
            finally:
                os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert total(ones)[-1, 0] == 4


ENDLESS = {
    "sentences": "Let n be 0.\nWhile n is at least 0:\n    Set n to (n + 1) mod 7.",
    "launches": "Let X be a 1500 by 1500 tensor of Real.\nRepeat for i from 1 to 2000:\n"
    "    Set X to X matmul X.\nShow X[1, 1].",
}


@pytest.mark.parametrize("busy_with", ENDLESS)
def test_ctrl_c_stops_a_long_run(busy_with):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1)
            logosc.run(f"## Main\n{ENDLESS[busy_with]}\n")
    finally:
        signal.signal(signal.SIGALRM, before)
    assert time.monotonic() - start < 20
