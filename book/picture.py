"""docs/explain.svg, which is the drawing that `explain --html` makes for the README."""

import re
import subprocess
import tempfile
from pathlib import Path

from transcripts import BOOK, BUILD

PICTURE = BOOK.parent / "docs" / "explain.svg"
PROGRAM = BOOK.parent / "examples" / "feed_forward.lg"

# The page's own style needs a recent browser. All text lies on an opaque band, so the picture can
# be read on any background, even where the viewer's theme and its system's disagree.
STYLE = """<style>
svg { font: 11px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
text { fill: #1c2128; } path { fill: none; stroke: #59636e; }
.k1.band { fill: #ddf0ff; } .k1 .title { fill: #0b62ab; } .k1 .op rect { stroke: #0b62ab; }
.k2.band { fill: #ffe7e1; } .k2 .title { fill: #a53c33; } .k2 .op rect { stroke: #a53c33; }
.title { font-weight: 600; } .op text { text-anchor: middle; }
.op rect { fill: #fff; stroke-dasharray: 3 3; } .small { fill: #59636e; font-size: 10px; }
.stored rect { stroke-width: 2; stroke-dasharray: none; }
@media (prefers-color-scheme: dark) {
  text { fill: #e3e7ec; } .small { fill: #9aa4b0; } path { stroke: #9aa4b0; }
  .op rect { fill: #14171c; }
  .k1.band { fill: #182a3c; } .k1 .title { fill: #74b6fa; } .k1 .op rect { stroke: #74b6fa; }
  .k2.band { fill: #3b211e; } .k2 .title { fill: #f49286; } .k2 .op rect { stroke: #f49286; }
}
</style>"""


def picture() -> str:
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "page.html"
        options = ["--threads=2", "--arch=x86-64-v3", f"--html={page}"]
        subprocess.check_output([BUILD / "logosc", "explain", PROGRAM, *options])
        html = page.read_text(encoding="utf-8")
    [(attributes, shapes)] = re.findall(r"<svg (.*?)>(.*?)</svg>", html, re.DOTALL)
    # An image shows no tooltips.
    shapes = re.sub(r"<title>.*?</title>", "", shapes, flags=re.DOTALL)
    return f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>\n{STYLE}{shapes}</svg>\n'
