"""What only a terminal gets: colour and progress bars."""

import contextlib
import os
import pty
import re
import subprocess

import pytest
import test_models

checkpoint = test_models.checkpoint
ERASE = "\r\x1b[K"


@pytest.fixture
def on_terminal(root):
    """Gives what reached the terminal, which is standard error, and what reached the pipe."""

    def run(*words, **variables):
        ours, theirs = pty.openpty()
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
        command = [root / "build" / "logosc", *map(str, words)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=theirs, env=environment
        ) as process:
            os.close(theirs)
            shown = b""
            with contextlib.suppress(OSError):  # How a terminal ends.
                while piece := os.read(ours, 4096):
                    shown += piece
            os.close(ours)
            return shown.decode().replace("\r\n", "\n"), process.stdout.read().decode()

    return run


def test_colour_changes_no_text_and_can_be_refused(logosc, on_terminal, tmp_path):
    program = tmp_path / "a.lg"
    program.write_text("## Main\nShow rmsnrom of 3.  # error: only a comment\n")
    plain = logosc("run", program, status=1).stderr
    assert "\x1b" not in plain

    shown, _ = on_terminal("run", program)
    assert re.sub(r"\x1b\[\d+m", "", shown) == plain
    assert re.search(r"\x1b\[31merror\[E\d+\]\x1b\[0m:", shown)
    assert re.search(r"\x1b\[31m +\^+\x1b\[0m", shown)
    assert "# error: only a comment" in shown
    assert on_terminal("run", program, NO_COLOR="1")[0] == plain
    assert on_terminal("run", program, TERM="dumb")[0] == plain


def test_notes_and_help_are_coloured_by_what_they_are(on_terminal, tmp_path):
    # A path may hold anything, a label too.
    program = tmp_path / "a: note: b.lg"
    program.write_text(
        "## Main\nLet X be a 2 by 3 tensor of Real.\nShow X matmul X.\nShow rmsnrom of X.\n"
    )
    for words in (["run", program], ["run", tmp_path / "none.lg"], ["run", "--no-such-option"]):
        shown, _ = on_terminal(*words)
        assert re.sub(r"\x1b\[\d+m", "", shown) == on_terminal(*words, NO_COLOR="1")[0]
        assert "\x1b[31merror" in shown
    assert "\x1b[32mhelp\x1b[0m:" in shown
    shown, _ = on_terminal("run", program)
    assert re.search(r"a: note: b.lg:3:\d+: \x1b\[1m\x1b\[31merror", shown)
    assert re.search(r"\x1b\[36mnote\x1b\[0m: .*\n.*\n +\| \x1b\[1m\x1b\[36m *\^+", shown)


def test_scoring_shows_a_bar_and_then_erases_it(logosc, on_terminal, checkpoint):
    words = ["score", checkpoint("llama"), "--tokens=1,2,3,4,5,6,7,8", "--chunk=2"]
    shown, printed = on_terminal(*words)
    assert re.findall(r"Scoring \[#* *\] +(\d+)%", shown) == ["0", "25", "50", "75"]
    assert shown.split(ERASE)[-1].startswith("Compiled and scored")

    piped = logosc(*words)
    assert piped.stdout == printed
    assert "%" not in piped.stderr


def test_only_a_long_load_shows_a_bar(on_terminal, tmp_path):
    for rows, is_long in ((4, False), (4096, True)):
        (tmp_path / "a.lg").write_text(
            "## Main\nLet X be a 1 by 4096 tensor of Real.\n"
            "Let Row be the numbers from 1 to 4096.\n"
            f"Let Column be transpose of the numbers from 1 to {rows}.\n"
            "Let Y be X projected by (Column matmul Row).\n"
        )
        shown, _ = on_terminal("run", tmp_path / "a.lg")
        assert "Computed" in shown
        assert ("Loading [" in shown) == is_long
