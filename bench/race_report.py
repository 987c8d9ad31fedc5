"""A race's saved results, as Markdown tables and as an SVG chart."""

import math
from collections.abc import Callable
from html import escape
from statistics import median
from typing import Any

RESULTS_VERSION = 2
SPEED_CELLS = {"decode": "decode", "depth": "decode at depth 2048", "prompt": "512-token prompt"}
CELLS = [*SPEED_CELLS, "launch"]
COLOURS = {"decode": "#2a6fb0", "depth": "#63a9dc", "prompt": "#e08a2c"}

Results = dict[str, Any]
Cells = dict[str, Any]


def seconds(entry: dict[str, Any], runner: str) -> float:
    return float(median(entry["seconds"][runner]))


def lead_over(entry: dict[str, Any], runner: str) -> float:
    return seconds(entry, runner) / seconds(entry, "logosc")


def rows_of(results: Results) -> dict[str, Cells]:
    """Shapes stay in the order in which they ran, and formats go from the widest down."""
    shapes = [name.split()[0] for name in results["files"]]
    widths = ["BF16", "F16", "Q8_0", "Q4_0", "Q4_K_M"]

    def place(name: str) -> tuple[int, int]:
        shape, mix = name.split()
        return shapes.index(shape), widths.index(mix)

    return {name: results["files"][name] for name in sorted(results["files"], key=place)}


def table(title: str, rows: dict[str, Cells], columns: dict[str, Callable[[Cells], str]]) -> str:
    """Leaves out the rows and the columns that nothing was measured for."""
    columns = {name: spell for name, spell in columns.items() if any(map(spell, rows.values()))}
    body = [[name, *(spell(cells) for spell in columns.values())] for name, cells in rows.items()]
    lines = [["", *columns], ["---"] * (1 + len(columns)), *(row for row in body if any(row[1:]))]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{title}\n\n{text}" if columns else ""


def speed(cell: str) -> Callable[[Cells], str]:
    def spell(cells: Cells) -> str:
        if not (entry := cells.get(cell)):
            return ""
        ours, theirs = (entry["tokens"] / seconds(entry, name) for name in ("logosc", "peer"))
        turns = zip(entry["seconds_at_ceiling"], entry["seconds"]["logosc"], strict=True)
        share = median(least / taken for least, taken in turns)
        return f"**{ours / theirs:.2f}x** ({ours:.1f} / {theirs:.1f}; {share:.0%})"

    return spell


def lead(cell: str, runner: str) -> Callable[[Cells], str]:
    def spell(cells: Cells) -> str:
        was_run = cell in cells and runner in cells[cell]["seconds"]
        return f"{lead_over(cells[cell], runner):.2f}x" if was_run else ""

    return spell


def memory(cells: Cells) -> str:
    peaks = [entry["peak_bytes"] for entry in cells.values() if entry.get("peak_bytes")]
    if not peaks:
        return ""
    ours, theirs = (max(peak[name] for peak in peaks) / 1e6 for name in ("logosc", "peer"))
    return f"{ours / theirs:.2f}x ({ours:.0f} / {theirs:.0f})"


def launch(cells: Cells) -> str:
    entry = cells.get("launch")
    return f"{seconds(entry, 'logosc'):.2f} / {seconds(entry, 'peer'):.2f}" if entry else ""


def ceilings(rows: dict[str, Cells]) -> str:
    found = [
        each
        for cells in rows.values()
        for entry in cells.values()
        for each in entry.get("ceilings", [])
    ]

    def span(name: str) -> str:
        rates = [each[name] / 1e9 for each in found]
        return f"{min(rates):.0f} to {max(rates):.0f}"

    if not found:
        return ""
    return (
        f"The ceilings, measured in each turn, were {span('bytes_per_second')} GB/s and"
        f" {span('flops_per_second')} GFLOP/s. Products of 8-bit numbers can pass the latter.\n"
    )


def tables(results: Results) -> str:
    rows = rows_of(results)
    parts = [
        table(
            f"logosc over llama.cpp on {results['threads']} threads (the medians of their tokens a"
            " second; logosc's share of the bandwidth, or for a prompt of the FMA ceiling):",
            rows,
            {heading: speed(cell) for cell, heading in SPEED_CELLS.items()},
        ),
        table(
            "logosc over ik_llama.cpp:",
            rows,
            {heading: lead(cell, "ik") for cell, heading in SPEED_CELLS.items()},
        ),
        ceilings(rows),
        table(
            "Costs (logosc / llama.cpp):",
            rows,
            {"peak memory, MB": memory, "launch to first token, s": launch},
        ),
        table(
            "logosc over itself with `--no-fuse`:",
            rows,
            {heading: lead(cell, "unfused") for cell, heading in SPEED_CELLS.items()},
        ),
        table(
            "Mean KL divergence from logosc's exact run of the same file:",
            results["kl"],
            {
                "logosc `--fast`": lambda found: f"{found['logosc']:.2g}",
                "llama.cpp": lambda found: f"{found['peer']:.2g}",
                "over": lambda found: f"{found['rows']} tokens of {found['text']}",
            },
        ),
    ]
    return "\n".join(filter(None, parts))


def chart(results: Results) -> str:
    """A bar for each cell, as long as logosc's lead, and a line where llama.cpp stands."""
    leads = {
        name: {cell: lead_over(cells[cell], "peer") for cell in SPEED_CELLS if cell in cells}
        for name, cells in rows_of(results).items()
    }
    left, top, plot_width, bar, group = 170, 58, 520, 13, 51
    most = math.ceil(max([1, *(lead for row in leads.values() for lead in row.values())]))
    unit, bottom = plot_width / most, top + group * len(leads)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(x: float, y: float, width: float, height: float, colour: str) -> str:
        return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'

    width, height = left + plot_width + 50, bottom + 26
    title = f"logosc's speed over llama.cpp's, on {results['threads']} threads"
    parts = [box(0, 0, width, height, "white"), text(left, 20, title)]
    for index, (cell, heading) in enumerate(SPEED_CELLS.items()):
        x = left + 170 * index
        parts += [box(x, 32, 10, 10, COLOURS[cell]), text(x + 15, 41, heading)]
    for tick in range(most + 1):
        label = "llama.cpp" if tick == 1 else f"{tick}x"
        parts.append(box(left + tick * unit, top - 4, 1, bottom - top + 4, "#ddd"))
        parts.append(text(left + tick * unit, bottom + 16, label, "middle"))
    for index, (name, row) in enumerate(leads.items()):
        parts.append(text(left - 10, top + index * group + 2 * bar - 2, name, "end"))
        for cell, lead in row.items():
            y = top + index * group + CELLS.index(cell) * bar
            parts.append(box(left, y, lead * unit, bar - 1, COLOURS[cell]))
            parts.append(text(left + lead * unit + 5, y + bar - 3, f"{lead:.2f}x"))
    parts.append(box(left + unit, top - 4, 1, bottom - top + 4, "#222"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' font-family="sans-serif" font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"
    )
