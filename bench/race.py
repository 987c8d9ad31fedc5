"""Races `logosc --fast` against llama.cpp and ik_llama.cpp, in turns, on the same GGUF files.

The files have real models' shapes and random weights, so nothing is downloaded. For each cell the
programs stay loaded and take one timed run a turn, each peer at the better of its two settings.
Results are saved after each cell. It needs Linux, and a machine with nothing else to do.
"""

import argparse
import json
import signal
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

from compare import positive
from divergence import measure_divergence
from race_report import CELLS, RESULTS_VERSION, Results, chart, tables
from random_models import SHAPES, Shape, write_model
from runners import (
    BUILD,
    Ceilings,
    LlamaBench,
    Logosc,
    RaceError,
    Runner,
    Work,
    check_peer,
    ik_llama_cpp,
    llama_cpp,
    seconds_to_run,
)

PROMPT_TOKENS = 512
DEPTH = 2048
DECODE_STEPS = {"SmolLM2-135M": 64, "Qwen3-0.6B": 16}
LAUNCHES = 3
CACHE_ITEM_BYTES = 2

Entry = dict[str, Any]
Peers = dict[str, list[LlamaBench]]  # Each program, at each of its settings.


def work_of(cell: str, steps: int) -> Work:
    if cell == "prompt":
        return Work(prompt=PROMPT_TOKENS)
    return Work(steps=steps, depth=DEPTH if cell == "depth" else 0)


def prompt_flops(shape: Shape, tokens: int) -> int:
    """The least that a prompt takes: its last layer is needed only for the keys and the values."""
    sizes = {name: rows * columns for name, (rows, columns) in shape.layer_matrices().items()}
    attention = tokens * (tokens + 1) * shape.heads * shape.head_width
    layer = tokens * sum(sizes.values()) + attention
    return 2 * ((shape.layers - 1) * layer + tokens * (sizes["attn_k"] + sizes["attn_v"]))


def decode_bytes(shape: Shape, mix: str, work: Work) -> int:
    """Each step reads every matrix, and the cache so far."""
    cache_row = shape.layers * 2 * shape.groups * shape.head_width * CACHE_ITEM_BYTES
    rows_read = sum(range(work.depth + 1, work.depth + work.steps + 1))
    return work.steps * shape.matrix_bytes(mix) + rows_read * cache_row


class Race:
    def __init__(self, options: argparse.Namespace, ceilings: Ceilings) -> None:
        self.options = options
        self.ceilings = ceilings

    def model(self, shape: str, mix: str) -> Path:
        path = Path(self.options.models, f"{shape}-{mix}.gguf")
        if not path.exists():
            print(f"Writing {path}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_model(path, SHAPES[shape], mix)
        return path

    def start_peers(self, stack: ExitStack, models: list[Path], work: Work) -> Peers:
        threads = self.options.threads
        peers = {"peer": llama_cpp(self.options.llama_bench, models, work, threads)}
        # ik_llama.cpp would fill the depth again for every turn.
        if self.options.ik_bench and not work.depth:
            peers["ik"] = ik_llama_cpp(self.options.ik_bench, models, work, threads)
        for each in chain(*peers.values()):
            stack.callback(each.close)
        return peers

    def take_turns(self, shape: str, mix: str, work: Work, peers: Peers) -> Entry:
        model, threads = self.model(shape, mix), self.options.threads
        ceilings = []
        ours = {"logosc": Logosc(model, work, threads, "--fast")}
        if self.options.unfused:
            ours["unfused"] = Logosc(model, work, threads, "--fast", "--no-fuse")
        seconds: dict[Runner, list[float]] = {
            runner: [] for runner in chain(ours.values(), *peers.values())
        }
        with ExitStack() as stack:
            for runner in ours.values():
                stack.callback(runner.close)
            for _ in range(self.options.turns):
                for each, times in seconds.items():
                    times.append(each.take_turn())
                    if each is ours["logosc"]:
                        ceilings.append(self.ceilings.measure())
            best = {
                name: min(settings, key=lambda each: statistics.median(seconds[each]))
                for name, settings in peers.items()
            }
            peaks = {"logosc": ours["logosc"].peak_bytes(), "peer": best["peer"].peak_bytes()}

        if work.prompt:
            amount, rate = prompt_flops(SHAPES[shape], work.prompt), "flops_per_second"
        else:
            amount, rate = decode_bytes(SHAPES[shape], mix, work), "bytes_per_second"
        return {
            "tokens": work.prompt + work.steps,
            "seconds": {name: seconds[each] for name, each in [*ours.items(), *best.items()]},
            "seconds_at_ceiling": [amount / each[rate] for each in ceilings],
            "ceilings": ceilings,
            "settings": {name: each.options for name, each in best.items()},
            # At a depth, llama-bench also holds a copy of the cache.
            "peak_bytes": None if work.depth else peaks,
        }

    def from_empty(self, shape: str, mixes: list[str], work: Work) -> Iterator[Entry]:
        """A trial warms the peers up, and the slower setting of each drops out."""
        for mix in mixes:
            with ExitStack() as stack:
                models = [self.model(shape, mix)] * (1 + self.options.turns)
                peers = {
                    name: [min(settings, key=LlamaBench.take_turn)]
                    for name, settings in self.start_peers(stack, models, work).items()
                }
                yield self.take_turns(shape, mix, work, peers)

    def at_depth(self, shape: str, mixes: list[str], work: Work) -> Iterator[Entry]:
        """llama-bench fills a depth once for all the files of a shape, so its processes stay."""
        with ExitStack() as stack:
            models = [self.model(shape, mix) for mix in mixes for _ in range(self.options.turns)]
            peers = self.start_peers(stack, models, work)
            for mix in mixes:
                yield self.take_turns(shape, mix, work, peers)

    def launch(self, shape: str, mix: str) -> Entry:
        """Whole processes that give one token; the first of each only warms the caches."""
        model, threads = self.model(shape, mix), self.options.threads
        ours = (BUILD / "logosc", "generate", model, "--prompt", "Once upon a time")
        theirs = (self.options.llama_bench, "-m", model, "-p", 4, "-n", 0, "-r", 1, "--no-warmup")
        commands = {
            "logosc": (*ours, "--max-tokens", 1, "--threads", threads, "--fast"),
            "peer": (*theirs, "-t", threads, "-ngl", 0),
        }
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(1 + min(LAUNCHES, self.options.turns)):
            for name, words in commands.items():
                seconds[name].append(seconds_to_run(*words))
        return {"seconds": {name: times[1:] for name, times in seconds.items()}}

    def entries(self, shape: str, mixes: list[str], cell: str) -> Iterable[Entry]:
        if cell == "launch":
            return (self.launch(shape, mix) for mix in mixes)
        work = work_of(cell, self.options.steps or DECODE_STEPS[shape])
        return (self.at_depth if work.depth else self.from_empty)(shape, mixes, work)


def save(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(results, indent=1) + "\n")
    draft.replace(path)


def load(path: Path) -> Results:
    results: Results = json.loads(path.read_text())
    if results.get("version") != RESULTS_VERSION:
        raise RaceError(f"{path} does not hold a race's results of version {RESULTS_VERSION}")
    return results


def run_race(options: argparse.Namespace, ceilings: Ceilings) -> Results:
    # The narrowest format comes first, since the peer fills its depth with that one.
    chosen = {
        shape: [mix for mix in reversed(SHAPES[shape].formats) if mix in options.formats]
        for shape in options.shapes
    }
    chosen = {shape: mixes for shape, mixes in chosen.items() if mixes}
    if not chosen:
        raise RaceError("none of those shapes comes in any of those formats")
    results = {"version": RESULTS_VERSION, "threads": options.threads, "files": {}, "kl": {}}
    if options.add and options.results.exists():
        results = load(options.results)
        if results["threads"] != options.threads:
            raise RaceError(f"{options.results} is for {results['threads']} threads")

    race, start = Race(options, ceilings), time.perf_counter()
    shape, mixes = next(iter(chosen.items()))
    for program in filter(None, (options.llama_bench, options.ik_bench)):
        check_peer(program, race.model(shape, mixes[0]))
    for shape, mixes in chosen.items():
        for cell in options.cells:
            for mix, entry in zip(mixes, race.entries(shape, mixes, cell), strict=True):
                results["files"].setdefault(f"{shape} {mix}", {})[cell] = entry
                save(results, options.results)
                print(
                    f"{time.perf_counter() - start:4.0f} s: {shape} {mix} {cell}", file=sys.stderr
                )
    for model in options.real:
        perplexity = options.llama_bench.with_name("llama-perplexity")
        found = measure_divergence(
            model, options.text, options.windows, perplexity, options.threads
        )
        results["kl"][model.name] = found | {"text": options.text.name}
        save(results, options.results)
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev race", description=__doc__)
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--llama-bench", type=Path, help="a llama-bench built for this machine")
    source.add_argument("--report", action="store_true", help="only print the saved results")
    add("--ik-bench", type=Path, help="ik_llama.cpp's llama-bench, as a second peer")
    formats = list(dict.fromkeys(mix for shape in SHAPES.values() for mix in shape.formats))
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    add("--formats", nargs="+", type=str.upper, choices=formats, default=formats)
    add("--cells", nargs="*", choices=CELLS, default=list(CELLS))
    add("--turns", type=positive, default=5, help="default: 5")
    add("--threads", type=positive, default=2, help="default: 2")
    add("--steps", type=positive, help=f"decoded in each turn (default: {DECODE_STEPS})")
    add("--unfused", action="store_true", help="also run --no-fuse, for the gain from fusion")
    add("--real", nargs="+", type=Path, default=[], help="real models' GGUF files, for the KL")
    add("--text", type=Path, default=BUILD.parent / "LICENSE", help="for the KL (default: LICENSE)")
    add("--windows", type=positive, default=2, help="of 512 tokens of that text (default: 2)")
    add("--models", type=Path, default=BUILD / "bench", help="where the random files are kept")
    add("--results", type=Path, default=BUILD / "bench" / "race.json", help="the JSON file")
    add("--add", action="store_true", help="keep the cells that the JSON file already holds")
    add("--chart", type=Path, help="an SVG file to draw")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    # Its runners are stopped between turns, and would stay so if it did not unwind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(Ceilings(options.threads)) as ceilings:
            results = load(options.results) if options.report else run_race(options, ceilings)
        print(tables(results))
        if options.chart:
            options.chart.write_text(chart(results))
    except (RaceError, OSError, json.JSONDecodeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
