"""Every link in the README, the changelog, the manual and the book leads somewhere."""

import functools
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("book/src/*.md")])


def prose(page):
    return re.sub(r"^(`{3,}).*?^\1$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@functools.cache
def anchors(page):
    """The ids that GitHub and mdBook give the headings. A repeated one gets a number."""
    seen, ids = Counter(), set()
    for heading in re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE):
        name = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        ids.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return ids


def dead_links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    dead = []
    for link in re.findall(r"\]\(([^)\s]+)\)", without_code):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(link)
    return dead


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_dead(page):
    assert dead_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run` command\n```\n# A comment\n```\n"
        "[a](#the-run-command) [b](page.md#a-comment) [c](gone.md) `[d](code)`\n"
    )
    assert dead_links(page) == ["page.md#a-comment", "gone.md"]
