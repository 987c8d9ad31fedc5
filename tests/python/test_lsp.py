"""`logosc lsp`, with Neovim as its client, which also places ranges and expands snippets."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pynvim
import pytest
from safetensors.numpy import save_file

ERROR, INFORMATION = 1, 3

LAYER = """# A layer

Prose about X.

## Main
Let X be a 4 by 8 tensor of Real.
Let R be a 4 by 8 tensor of Real.
Let W be a 1 by 8 tensor of Real.
Let Sum be X plus R.
Let Normal be rmsnorm of Sum with weight W.
Show twice(Normal).
Show twice(W).

## To twice (V: a tensor):
    Let Wide be V joined with V.
    Return Wide.
"""

HELPERS = """## To (X: a T by 8 tensor) doubled:
    Return X plus X.
"""

USER = """A title.

## Use "helpers"

## Main
Let X be a 4 by 8 tensor of Real.
Show X doubled.
"""

FOREVER = """## Main
Let X be a 1 by 4 tensor of Real.
Repeat for i from 1 to 1000000:
    Let Noise be a random 1000 by 1000 tensor.
"""


class Editor:
    """A Neovim with one server. Rows count from 0 and columns in bytes, as Neovim's do."""

    def __init__(self, command, folder):
        self.folder = folder
        program = Path(sys.prefix) / "bin" / "nvim"
        self.nvim = pynvim.attach(
            "child", argv=[str(program), "--embed", "--headless", "--clean", "-n"]
        )
        self.lua(
            """
            vim.o.virtualedit = "onemore"
            local id = vim.lsp.start({ cmd = ..., on_exit = function(code) status = code end },
                                     { attach = false })
            client = vim.lsp.get_client_by_id(id)
            assert(vim.wait(60000, function() return client.initialized end, 2))
            """,
            command,
        )

    def lua(self, code, *arguments):
        return self.nvim.exec_lua(code, *arguments)

    def open(self, name, text=None):
        if text is not None:
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(text.encode())
        self.lua(
            "vim.cmd.edit(vim.fn.fnameescape(...)) vim.lsp.buf_attach_client(0, client.id)",
            str(self.folder / name),
        )

    def replace(self, old, new):
        buffer = self.nvim.current.buffer
        buffer[:] = "\n".join(buffer[:]).replace(old, new).split("\n")

    def text(self):
        return "\n".join(self.nvim.current.buffer[:])

    def move_to(self, marked):
        """Puts the cursor on the `|` of some text that the buffer has once."""
        before, after = marked.split("|")
        lines = self.text()[: self.text().index(before + after) + len(before)].split("\n")
        self.nvim.current.window.cursor = (len(lines), len(lines[-1].encode()))

    def ask(self, method):
        reply = self.lua(
            """
            local params = vim.lsp.util.make_position_params(0, client.offset_encoding)
            -- Given 0 for the buffer, Neovim would ask before it has sent the latest edits.
            return assert(client:request_sync(..., params, 60000, vim.api.nvim_get_current_buf()))
            """,
            f"textDocument/{method}",
        )
        assert "err" not in reply
        return reply.get("result") if reply else None

    def hover(self, marked):
        self.move_to(marked)
        found = self.ask("hover")
        return found and found["contents"]["value"]

    def problems(self):
        """Each with the text that it marks. A hover is answered only once the file is checked."""
        self.ask("hover")
        problems = sorted(self.lua("return vim.diagnostic.get(0)"), key=lambda each: each["lnum"])
        for each in problems:
            ends = (each[key] for key in ("lnum", "col", "end_lnum", "end_col"))
            each["marked"] = "\n".join(self.nvim.api.buf_get_text(0, *ends, {}))
        return problems

    def faults(self):
        return [(each.get("code"), each["marked"]) for each in self.problems()]

    def quick_fixes(self, marked, only=None):
        self.move_to(marked)
        reply = self.lua(
            """
            local params = vim.lsp.util.make_range_params(0, client.offset_encoding)
            params.context = { diagnostics = {}, only = ... }
            return assert(client:request_sync("textDocument/codeAction", params, 60000,
                                              vim.api.nvim_get_current_buf()))
            """,
            only,
        )
        return reply["result"]

    def apply(self, action):
        self.lua("vim.lsp.util.apply_workspace_edit(..., client.offset_encoding)", action["edit"])

    def completions(self, marked):
        self.move_to(marked)
        return {item["label"]: item for item in self.ask("completion")["items"]}

    def accept(self, item):
        self.lua(
            """
            local item = ...
            local buffer = vim.api.nvim_get_current_buf()
            local erase = { range = item.textEdit.range, newText = "" }
            vim.lsp.util.apply_text_edits({ erase }, buffer, client.offset_encoding)
            vim.snippet.expand(item.textEdit.newText)
            vim.snippet.stop()
            vim.lsp.util.apply_text_edits(item.additionalTextEdits or {}, buffer, "utf-16")
            """,
            item,
        )

    def quit(self):
        status = self.lua(
            "client:stop() vim.wait(60000, function() return status ~= nil end, 2) return status"
        )
        self.nvim.close()
        assert status == 0


@pytest.fixture
def start(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    editors = []

    def start_editor(*options, seconds=60):
        program = pytestconfig.getoption("logosc")
        command = [program, "lsp", "--stdio", "--time-limit", seconds, *options]
        editors.append(Editor([str(word) for word in command], tmp_path))
        return editors[-1]

    yield start_editor
    for each in editors:
        each.quit()


@pytest.fixture
def editor(start):
    return start()


def test_errors_follow_the_unsaved_text(editor):
    editor.open("layer.lg", LAYER)
    assert editor.faults() == []
    editor.replace("rmsnorm of Sum", "rmsnorm of Summ")
    [problem] = editor.problems()
    assert (problem["code"], problem["marked"], problem["severity"]) == ("E0201", "Summ", ERROR)
    assert "did you mean `Sum`?" in problem["message"]
    editor.replace("Summ", "Sum")
    editor.replace("R be a 4 by 8", "R be a 4 by 7")
    assert [code for code, _ in editor.faults()] == ["E0304"]
    assert editor.hover("Let |R") == "`R` is a 4 by 7 tensor of Real"
    editor.replace("4 by 7 tensor of Real.", "4 by 8 tensor of Real")
    assert [code for code, _ in editor.faults()] == ["E0105"]
    assert (editor.folder / "layer.lg").read_text() == LAYER


def test_a_note_with_no_place_is_part_of_the_message(editor):
    editor.open("a.lg", "## Main\nLet X be a 4 by 8 tensor.\nShow X matmul (X * 2).\n")
    [problem] = editor.problems()
    assert "\nnote: `(X * 2)` is a 4 by 8 tensor of Real" in problem["message"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_places_count_utf16_units(editor, ending):
    lines = [
        "\ufeff## Main",
        "Let Ä be a 2 by 3 tensor.",
        'Show "𝕏 é 🙂". Show Ä. Show Qq. Show re',
    ]
    editor.open("é 100% #1/a b.lg", ending.join(lines))
    assert "relu of X" in editor.completions("Show re|")
    editor.accept(editor.completions("Show re|")["relu of X"])
    editor.replace("of X", "of Ä.")
    assert editor.text().endswith("Show Qq. Show relu of Ä.")
    assert editor.faults() == [("E0201", "Qq")]
    assert editor.hover("Show |Ä") == "`Ä` is a 2 by 3 tensor of Real"
    assert editor.hover("Show Ä|") is None


def test_a_byte_order_mark_in_the_text_is_counted(editor):
    editor.open("a.lg", "")
    editor.nvim.current.buffer[:] = ['\ufeff## Use "nowhere"']
    assert editor.faults() == [("E0207", '"nowhere"')]


def test_a_text_that_was_never_saved_is_checked(editor):
    editor.nvim.current.buffer.name = "untitled:Untitled-1"
    editor.nvim.current.buffer[:] = ['## Use "layers"', "## Main", "Show Qq."]
    editor.lua("vim.lsp.buf_attach_client(0, client.id)")
    assert editor.faults() == [("E0201", "Qq")]


def test_a_module_is_read_as_it_stands_in_the_editor(editor):
    editor.open("my lib é/user.lg", USER)
    assert editor.faults() == [("E0207", '"helpers"')]
    editor.open("my lib é/helpers.lg")
    editor.replace("", HELPERS)
    editor.nvim.command("write")
    editor.open("my lib é/user.lg")
    assert editor.faults() == []

    def faults_after(old, new):
        editor.open("my lib é/helpers.lg")
        editor.replace(old, new)
        editor.problems()
        editor.open("my lib é/user.lg")
        return editor.faults()

    assert faults_after("X plus X", "X matmul X") == [("E0305", "X doubled")]
    place = editor.problems()[0]["user_data"]["lsp"]["relatedInformation"][0]["location"]
    assert place["uri"] == (editor.folder / "my lib é/helpers.lg").as_uri()
    assert place["range"]["start"]["line"] == 1
    assert faults_after("matmul X.", "plus X") == [("E0105", '## Use "helpers"')]
    editor.nvim.command("bdelete! helpers.lg")
    assert editor.faults() == []


def test_hover_gives_the_shape_and_the_kernel(editor, logosc):
    editor.open("layer.lg", LAYER)
    launches = json.loads(logosc("explain", editor.folder / "layer.lg", "--json").stdout)["kernels"]
    [fused] = [each for each in launches if "add_norm" in each["classes"]]
    for marked in ("Let |Sum", "of S|um"):
        shape, kernel = editor.hover(marked).split("\n\n")
        assert shape == "`Sum` is a 4 by 8 tensor of Real"
        assert f"`{fused['name']}`" in kernel
        assert "`layer.lg:9`, `layer.lg:10`" in kernel
        assert "`add_norm`" in kernel
    assert editor.hover("be rms|norm") == kernel
    assert editor.hover("be |X plus") == "`X` is a 4 by 8 tensor of Real"
    assert editor.hover("Return |Wide").startswith(
        "`Wide` is a 4 by 16 tensor of Real; a 1 by 16 tensor of Real\n"
    )
    assert editor.hover("twice (|V").startswith("`V` is a 4 by 8 tensor of Real; a 1 by 8")
    assert editor.hover("about |X") is None


def test_hover_names_the_axes(editor):
    editor.open(
        "axes.lg",
        "## Main\nLet B be a size up to 4.\nLet tokens be 128.\n"
        "Let X be a B by tokens by 8 input tensor of Real.\n"
        "Let Y at t, b be the sum over k of X[b, t, k].\nLet Total be the sum of Y.\n",
    )
    assert editor.faults() == []
    assert editor.hover("Let |X") == "`X` is a B by tokens (128) by 8 tensor of Real"
    assert editor.hover("Let |Y").startswith("`Y` is a tokens (128) by B tensor of Real\n\nKernel")
    assert editor.hover("Let |Total").startswith("`Total` is a single Real\n")


def test_a_call_of_the_library_shows_its_own_kernels(editor):
    editor.open(
        "calls.lg",
        '## Use "layers"\n## Main\nLet X be a 4 by 8 tensor of Real.\n'
        'Let A be X activated by "relu".\nLet P be A matmul (transpose of A).\n'
        'Let Q be softmax of P.\nLet B be (Q matmul X) activated by "relu".\n',
    )
    for marked in ("X acti|vated", "Let |A"):
        assert "`calls.lg:4`" in editor.hover(marked) and "`calls.lg:7`" not in editor.hover(marked)
    for marked in (") acti|vated", "Let |B"):
        assert "`calls.lg:7`" in editor.hover(marked) and "`calls.lg:4`" not in editor.hover(marked)


def test_the_options_are_the_compilers(start):
    editor = start("--no-fuse", "--set", "T=3")
    editor.open(
        "a.lg", LAYER.replace("a 4 by", "a T by").replace("Main", "Main\nLet T be a size up to 9.")
    )
    shape, kernel = editor.hover("Let |Sum").split("\n\n")
    assert shape == "`Sum` is a T (3) by 8 tensor of Real"
    assert "add_norm" not in kernel
    editor.open("b.lg", LAYER)
    assert editor.faults() == []


def test_what_a_target_refuses_is_an_error(editor):
    editor.open(
        "a.lg",
        '## Main\nLet X be a 2 by 2 input tensor of Int.\nOutput X * X as "Y" stored as i32.\n',
    )
    assert [code for code, _ in editor.faults()] == ["E0602"]


def test_phrases_are_completed_in_a_file_with_faults(editor):
    (editor.folder / "helpers.lg").write_text(HELPERS)
    editor.open(
        "a.lg",
        USER
        + 'Show X dou.\nLet Y be the row su\n.\nRep\nShow "re". # re\n'
        + "## To the mix of (A: a tensor)\n    and (B: a tensor):\n    Return the mi\n"
        + "## To half (typed: \n## Notes\nLet re",
    )
    assert list(editor.completions("Show X dou|.")) == ["X doubled"]
    own = editor.completions("Return the mi|")["the mix of A and B"]
    assert own["textEdit"]["newText"] == "the mix of ${1:A} and ${2:B}"
    assert list(editor.completions("Rep|\n")) == [
        "Repeat for i from FIRST to LAST",
        "Repeat for each x in XS",
    ]
    assert "Show E" not in editor.completions("Let Y be |")
    assert "across H heads" in editor.completions("Show X |doubled")
    for marked in ('"re|"', "# re|", "A ti|tle", "Let re|", "## To the mi|"):
        assert editor.completions(marked) == {}
    editor.accept(next(iter(editor.completions("the row su|").values())))
    assert "Let Y be the row sums of X\n" in editor.text()


def test_a_phrase_of_the_library_brings_its_module(editor):
    editor.open("a.lg", "# Title\n\n## Main\nLet X be a 2 by 4 tensor.\nShow X activ")
    editor.accept(editor.completions("activ|")["X activated by kind"])
    editor.replace("by kind", 'by "silu".')
    assert editor.text().startswith('# Title\n\n## Use "layers"\n\n## Main\n')
    assert editor.faults() == []
    assert "additionalTextEdits" not in editor.completions("activ|")["X activated by kind"]


UNCLEAR_NORM = """## Main
Let X be a 2 by 3 tensor of Real.
Show "🙂". Let Y be l2norm of X
    across 3 heads.  # Stays.
Show X.
"""


@pytest.mark.parametrize(("choice", "reading"), [(0, "per row"), (1, "as a whole")])
def test_an_offer_is_a_quick_fix_for_the_whole_sentence(editor, choice, reading):
    editor.open("a.lg", UNCLEAR_NORM)
    # Asked before the check has ended, and outside the words that the problem marks.
    fixes = editor.quick_fixes("Let |Y")
    offers = [f"Let Y be l2norm of X across 3 heads {end}." for end in ("per row", "as a whole")]
    assert [(fix["kind"], fix["title"]) for fix in fixes] == [("quickfix", one) for one in offers]
    [problem] = editor.problems()
    assert problem["message"].split("\n")[-2:] == [f"try: {offer}" for offer in offers]
    assert fixes[choice]["diagnostics"][0]["code"] == problem["code"] == "E0318"
    assert editor.quick_fixes("across |3", ["quickfix"]) == fixes
    assert editor.quick_fixes("across |3", ["refactor"]) == editor.quick_fixes("Show |X") == []

    editor.apply(fixes[choice])
    assert editor.text() + "\n" == UNCLEAR_NORM.replace(
        "\n    across 3 heads", f" across 3 heads {reading}"
    )
    assert editor.quick_fixes("Let |Y") == editor.faults() == []


def test_an_offer_for_a_modules_sentence_edits_nothing(editor):
    editor.open("helpers.lg", HELPERS.replace("X plus X", "l2norm of X across 1 heads"))
    editor.open("a.lg", USER)
    [problem] = editor.problems()
    assert "\ntry: Return l2norm of X across 1 heads per row." in problem["message"]
    assert editor.quick_fixes("X |doubled") == []


MODEL = """## Main
Let X be a 2 by (the setting "width") input tensor.
Let Y be X projected by the weight "w".
Let Z be X plus the weight "b".
Output Y.
Output Z.
"""


def test_what_only_a_run_could_check_is_no_error(editor, root):
    editor.open("a.lg", MODEL + "Show Qq.\n")
    assert [each["severity"] for each in editor.problems()] == [INFORMATION, ERROR]
    editor.open("b.lg", "## Main\nLet X be a 1 by 4 tensor.\nIf argmax of X is 2:\n    Show X.\n")
    assert [(each["code"], each["severity"]) for each in editor.problems()] == [
        ("E0312", INFORMATION)
    ]
    for file in sorted((root / "stdlib").rglob("*.lg")):
        editor.open(file)
        assert [each for each in editor.problems() if each["severity"] != INFORMATION] == [], file


def test_a_model_gives_the_shapes_of_weights(start, tmp_path):
    (tmp_path / "config.json").write_text('{"width": 8}')
    weights = {"w": np.zeros((5, 8), np.float32), "b": np.zeros(8, np.float32)}
    save_file(weights, tmp_path / "model.safetensors")
    editor = start("--model", tmp_path)
    editor.open("a.lg", MODEL)
    assert editor.faults() == []
    assert editor.hover("Output |Y").startswith("`Y` is a 2 by 5 tensor of Real\n\nKernel")
    editor.open("layer.lg", LAYER)
    assert editor.faults() == []


def test_an_edit_ends_a_check_that_would_take_hours(start):
    editor = start(seconds=100000)
    editor.open("a.lg", FOREVER + "Show Qq.\n")
    assert editor.lua("return (vim.wait(60000, function() return #vim.diagnostic.get(0) > 0 end))")
    assert "relu of X" in editor.completions("Show |Qq")
    editor.replace("to 1000000", "to 0")
    assert editor.hover("Let |X") == "`X` is a 1 by 4 tensor of Real"


def test_a_check_has_a_time_limit(start):
    editor = start(seconds=1)
    editor.open("a.lg", FOREVER)
    [problem] = editor.problems()
    assert (problem["severity"], problem["marked"]) == (INFORMATION, "## Main")
    assert problem["message"].endswith("it takes more than 1 second")


def framed(message):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def request(number, method, **params):
    return framed({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


def notification(method, **params):
    return framed({"jsonrpc": "2.0", "method": method, "params": params})


def replies(logosc, *frames, status=0):
    output = logosc("lsp", input=b"".join(frames), status=status).stdout
    messages = [json.loads(body) for body in re.split(r"Content-Length: \d+\r\n\r\n", output)[1:]]
    return [each for each in messages if "id" in each]


def test_malformed_messages_are_refused_and_the_server_goes_on(logosc):
    file = {"uri": "file:///a%zz%.lg"}
    place = {"line": 1, "character": 7}
    exchanges = [
        (request(1, "textDocument/hover"), (1, -32002)),
        (request(2, "initialize"), (2, None)),
        (request(3, "initialize"), (3, -32600)),
        (framed(b"{]"), (None, -32700)),
        (framed(b'"\xff"'), (None, -32700)),
        (framed(b"[" * 100000 + b"]" * 100000), (None, -32600)),
        (framed({"id": [4], "method": "shutdown"}), (None, -32600)),
        (framed({"id": 5, "method": 5}), (5, -32600)),
        (b"Content-Type: text\r\n\r\n", (None, -32700)),
        (b"Content-Length: -1\r\n\r\n", (None, -32700)),
        (b"Content-Length: 99999999999999\r\n\r\n", (None, -32700)),
        (b"content-length:2\r\n\r\n[1, 2, 3]", (None, -32700)),
        (request("six", "textDocument/rename"), ("six", -32601)),
        (request(7, "textDocument/hover", textDocument=file, position=place), (7, -32602)),
        (notification("textDocument/didOpen", textDocument=file), None),
        (notification("$/unheardOf"), None),
        (
            notification(
                "textDocument/didOpen", textDocument=file | {"version": 1, "text": FOREVER}
            ),
            None,
        ),
        (request(8, "textDocument/completion", textDocument=file, position="top"), (8, -32602)),
        (
            request(9, "textDocument/completion", textDocument=file, position=place | {"line": -9}),
            (9, None),
        ),
        (request(14, "textDocument/codeAction", textDocument=file, range=place), (14, -32602)),
        (request(10, "textDocument/hover", textDocument=file, position=place), None),
        (notification("$/cancelRequest", id=10), (10, -32800)),
        (request(11, "textDocument/hover", textDocument=file, position=place), None),
        (notification("textDocument/didClose", textDocument=file), (11, -32801)),
        (request(12, "shutdown"), (12, None)),
        (request(13, "textDocument/hover"), (13, -32600)),
        (notification("exit"), None),
    ]
    found = replies(logosc, *(frame for frame, _ in exchanges))
    assert [(each["id"], each.get("error", {}).get("code")) for each in found] == [
        reply for _, reply in exchanges if reply
    ]


def test_a_client_without_snippets_gets_the_first_words(logosc):
    file = {"uri": "file:///a.lg", "version": 1, "text": "## Main\rShow swig"}
    _, reply = replies(
        logosc,
        request(1, "initialize"),
        notification("textDocument/didOpen", textDocument=file),
        request(
            2, "textDocument/completion", textDocument=file, position={"line": 1, "character": 99}
        ),
        framed({"id": 3})[:-2],
        status=1,
    )
    assert reply["result"]["items"][0]["textEdit"] == {
        "range": {"start": {"line": 1, "character": 5}, "end": {"line": 1, "character": 9}},
        "newText": "swiglu of ",
    }
