"""What ten times the usual program, prompt and context cost, and more threads than cores."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from runners import BUILD

DEEP_MODEL = Path(__file__).with_name("deep_model.lg")


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def launch(*words: object) -> tuple[str, Cost]:
    """What logosc prints, with its time from launch to exit and its peak memory."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = [str(BUILD / "logosc"), *map(str, words)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=errors).pid, 0)
        cost = Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)
        output.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(errors.read())
        return output.read(), cost


def long_program(sentences: int) -> Cost:
    lines = ["## Main", "Let X0 be a random 4 by 8 tensor."]
    lines += [f"Let X{n + 1} be tanh of (X{n} * 2 + {n % 7})." for n in range(sentences)]
    with tempfile.NamedTemporaryFile("w", suffix=".lg") as file:
        print(*lines, sep="\n", file=file, flush=True)
        return launch("run", file.name, "--no-kernel-cache")[1]


def deep_program(layers: int) -> Cost:
    return launch("run", DEEP_MODEL, "--set", f"layers={layers}", "--no-kernel-cache")[1]


def model_work(model: str, *flags: object, prompt: int = 0, steps: int = 0) -> Cost:
    """The time is that of the prompt, or of one step."""
    work = ["--prefill", prompt, "--decode", steps, "--repeat", 1]
    text, whole = launch("bench", model, "--fast", "--json", *work, *flags)
    speed = json.loads(text)[f"{'prefill' if prompt else 'decode'}_tokens_per_second"]
    return Cost(max(prompt, 1) / speed, whole.megabytes)


def report(name: str, cost_at: Callable[[int], Cost], sizes: tuple[int, int], turns: int) -> None:
    pairs = [[cost_at(size) for size in sizes] for _ in range(turns)]
    ratio = statistics.median(large.seconds / small.seconds for small, large in pairs)
    cells = [
        f"{statistics.median(cost.seconds for cost in costs):.3g} s, {costs[0].megabytes:.0f} MB"
        for costs in zip(*pairs, strict=True)
    ]
    row = [f"{sizes[0]:,} and {sizes[1]:,} {name}", *cells, f"{ratio:.1f}"]
    print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev scaling", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--turns", type=int, default=3, help="default: 3")
    arguments = parser.parse_args()
    model, turns = arguments.model, arguments.turns

    def prompt(tokens: int) -> Cost:
        return model_work(model, "--context", tokens, prompt=tokens)

    def step_at(depth: int) -> Cost:
        return model_work(model, "--depth", depth, "--context", depth + 32, steps=32)

    def step_on(threads: int) -> Cost:
        return model_work(model, "--threads", threads, steps=64)

    print("| work | the first | the second | ratio of the times |\n|---|--:|--:|--:|")
    report("sentences", long_program, (1_000, 10_000), turns)
    report("layers", deep_program, (64, 640), turns)
    report("tokens in a prompt", prompt, (200, 2_000), turns)
    report("tokens before a step", step_at, (400, 4_000), turns)
    report("threads for a step", step_on, (2, 8), turns)


if __name__ == "__main__":
    main()
