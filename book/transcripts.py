"""The commands in the book's `console` blocks, and what they print.

A line that starts with `$ ` is a command, which runs in listings/. The lines after it are its
output. In a `console,excerpt` block they are only some of the output, and `...` stands for any part
of a line. A `console,download` block needs a model from the hub.
"""

import os
import re
import subprocess
from pathlib import Path

BOOK = Path(__file__).resolve().parent
BUILD = BOOK.parent / "build"
PAGES = sorted((BOOK / "src").glob("*.md"))

BLOCK = re.compile(r"^```console(?:,(?P<kind>\w+))?\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n", re.MULTILINE)
MISSING = "[not in the output] "


def output_of(command: str) -> str:
    """What a terminal would show, and then the exit status if the command failed."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=BOOK / "listings",
        env=os.environ | {"PATH": f"{BUILD}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=600,
    )
    lines = done.stdout.splitlines()
    if done.returncode != 0:
        lines.append(f"[exit status {done.returncode}]")
    return "".join(f"{line}\n" for line in lines)


def checked_excerpt(excerpt: str, output: str) -> str:
    """The excerpt, with a mark on each line that the output lacks or has out of order."""
    remaining = output.splitlines()
    checked = ""
    for line in excerpt.replace(MISSING, "").splitlines():
        pattern = re.compile(".*".join(re.escape(part) for part in line.strip().split("...")))
        found = [n for n, text in enumerate(remaining) if pattern.fullmatch(text.strip())]
        if found:
            remaining = remaining[found[0] + 1 :]
        checked += f"{line}\n" if found else f"{MISSING}{line}\n"
    return checked


def regenerated(page: str, download: bool = False) -> str:
    """The page, with each command's output as it is now."""

    def rerun(block: re.Match[str]) -> str:
        if block["kind"] == "download" and not download:
            return block[0]
        _, *parts = COMMAND.split(block["body"])
        text = block[0].splitlines(keepends=True)[0]
        for command, recorded in zip(parts[::2], parts[1::2], strict=True):
            output = output_of(command)
            if block["kind"] == "excerpt":
                output = checked_excerpt(recorded, output)
            text += f"$ {command}\n{output}"
        return text + "```"

    return BLOCK.sub(rerun, page)
