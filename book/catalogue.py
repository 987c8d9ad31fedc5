"""The catalogue of classes, from what `logosc classes --json` prints."""

import html
import re
from pathlib import Path
from typing import Any

Class = dict[str, Any]

KINDS = {
    "primitive": "Primitives",
    "fused": "Fused classes",
    "placement": "Placements",
    "numerics": "Numerics",
    "schedule": "Schedules",
    "general": "General classes",
    "rewrite": "Rewrites",
}


def plain(text: str) -> str:
    """Keeps Markdown from reading anything in the text but its code spans."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"([\\*_\[\]<>&|])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def entry(each: Class) -> str:
    answers = each["targets"]
    source = html.escape(Path(each["file"]).read_text(encoding="utf-8")).replace("\n", "&#10;")
    lines = [
        f"### `{each['id']}`",
        "",
        plain(each["meaning"]),
        "",
        f"| {' | '.join(answers)} |",
        "|---" * len(answers) + "|",
        f"| {' | '.join(answers.values())} |",
        "",
        *(f"- **{target}**: {plain(reason)}" for target, reason in each["reasons"].items()),
        "",
        f"<details><summary>{each['id']}.lg</summary>",
        f'<pre><code class="language-logos">{source}</code></pre>',
        "</details>",
    ]
    return "\n".join(lines)


def catalogue(classes: list[Class]) -> str:
    by_kind: dict[str, list[Class]] = {kind: [] for kind in KINDS}
    for each in classes:
        by_kind[each["kind"]].append(each)

    sections = [f"The registry has {len(classes)} classes."]
    for kind, members in by_kind.items():
        sections.append(f"## {KINDS[kind]}")
        sections.append(", ".join(f"[`{each['id']}`](#{each['id']})" for each in members))
        sections.extend(entry(each) for each in members)
    return "\n\n".join(sections) + "\n"
