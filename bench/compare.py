"""Measures logosc, PyTorch eager and this machine's ceilings in turns, on the same threads.

Ceilings drift from one minute to the next, so each ratio is taken within a round, and the table
gives the median of the rounds. Without --model the weights are random BF16 in SmolLM2-135M's
shapes, and nothing is downloaded.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[1] / "build"
RANDOM_MODEL = BUILD / "bench" / "smollm2-135m-shapes"
TORCH_TYPES = ("float32", "bfloat16")

Round = dict[str, float]

# A child's peak memory starts from its parent's, so PyTorch is imported only in a worker process.


def write_random_model(folder: Path) -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    draft = folder.with_suffix(".part")
    LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(draft)
    draft.rename(folder)


@cache
def load_torch_model(model: str, dtype: str) -> Any:
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(model, dtype=dtype).eval()


def measure_torch(options: argparse.Namespace, dtype: str) -> Round:
    """As `logosc bench` does: a warm-up, a prompt with one row of logits, then single steps."""
    import torch

    torch.set_num_threads(options.threads)
    model = load_torch_model(options.model, dtype)
    tokens = torch.randint(model.config.vocab_size, (1, max(options.prefill, options.decode)))
    with torch.inference_mode():
        model(tokens[:, : options.prefill], logits_to_keep=1)
        start = time.perf_counter()
        model(tokens[:, : options.prefill], logits_to_keep=1)
        middle = time.perf_counter()
        state = None
        for index in range(options.decode):
            state = model(tokens[:, index : index + 1], past_key_values=state).past_key_values
        end = time.perf_counter()
    time.sleep(0.5)  # Its threads spin for a while, and would slow whatever is measured next.
    return {
        f"{dtype} prefill": options.prefill / (middle - start),
        f"{dtype} decode": options.decode / (end - middle),
    }


def run(*words: object) -> tuple[str, int]:
    """A command's output and its peak resident bytes."""
    child = subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True)
    assert child.stdout is not None
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(map(str, words))}")
    return output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def logosc(options: argparse.Namespace, command: str, *words: object) -> tuple[str, int]:
    return run(BUILD / "logosc", command, options.model, "--threads", options.threads, *words)


def measure_logosc(options: argparse.Namespace) -> Round:
    start = time.perf_counter()
    logosc(options, "score", "--tokens", "1,2", "--no-kernel-cache")
    cold = time.perf_counter() - start
    sizes = ("--prefill", options.prefill, "--decode", options.decode)
    output, peak = logosc(options, "bench", *sizes, "--repeat", 1, "--json")
    report = json.loads(output)
    return {
        "prefill": report["prefill_tokens_per_second"],
        "decode": report["decode_tokens_per_second"],
        "flops": report["prefill"]["flops"] / report["prefill"]["seconds"],
        "bytes": report["decode"]["weight_bytes"] / report["decode"]["seconds"],
        "cold": cold,
        "peak": peak,
    }


def measure_ceilings(threads: int) -> Round:
    report = json.loads(run(BUILD / "ceilings", threads)[0])
    return {"most bytes": report["bytes_per_second"], "most flops": report["flops_per_second"]}


def memory_parts(options: argparse.Namespace) -> str:
    folder = Path(options.model)
    if not folder.is_dir():
        return ""
    weights = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    state = json.loads(logosc(options, "explain", "--json")[0])["memory"]["state"]
    return f" (the weights' files are {weights / 1e6:.0f} MB, and the cache {state / 1e6:.0f} MB)"


def print_report(options: argparse.Namespace, rounds: list[Round]) -> None:
    def median(name: str) -> float:
        return statistics.median(each[name] for each in rounds)

    def ratio(ours: str, theirs: str) -> float:
        return statistics.median(each[ours] / each[theirs] for each in rounds)

    def row(label: str, cell: Callable[[str], str]) -> None:
        print(f"{label:<34}{cell('prefill'):>16}{cell('decode'):>16}")

    def torch_rows(dtype: str) -> None:
        row(f"PyTorch eager {dtype}, tokens/s", lambda step: f"{median(f'{dtype} {step}'):.1f}")
        row("  logosc over it", lambda step: f"{ratio(step, f'{dtype} {step}'):.2f}x")

    work = {"prefill": "flops", "decode": "bytes"}
    ceiling = {"prefill": "most flops", "decode": "most bytes"}
    unit = {"prefill": "GFLOP/s", "decode": "GB/s"}
    print(f"\n{options.model}, {options.threads} threads, rounds: {len(rounds)} (medians)\n")
    row("", lambda step: f"{step} {getattr(options, step)}")
    row("logosc, tokens/s", lambda step: f"{median(step):.1f}")
    for dtype in options.torch:
        torch_rows(dtype)
    row("logosc's work", lambda step: f"{median(work[step]) / 1e9:.1f} {unit[step]}")
    row("the machine's ceiling", lambda step: f"{median(ceiling[step]) / 1e9:.1f} {unit[step]}")
    row("  logosc's share of it", lambda step: f"{ratio(work[step], ceiling[step]):.0%}")
    print(f"\nFrom launch to the first logits, with compiling and loading: {median('cold'):.2f} s")
    print(f"Peak resident memory: {median('peak') / 1e6:.0f} MB{memory_parts(options)}")


def positive(word: str) -> int:
    if int(word) < 1:
        raise ValueError(word)
    return int(word)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--model", default=str(RANDOM_MODEL), help="a folder or a hub name")
    parser.add_argument("--threads", type=positive, default=2, help="default: 2")
    parser.add_argument("--prefill", type=positive, default=512, help="default: 512 tokens")
    parser.add_argument("--decode", type=positive, default=128, help="default: 128 steps")
    parser.add_argument("--rounds", type=positive, default=3, help="default: 3")
    parser.add_argument(
        "--torch",
        nargs="*",
        choices=TORCH_TYPES,
        default=TORCH_TYPES,
        help="the types to run PyTorch in (default: both; none leaves it out)",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    rounds = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        if options.model == str(RANDOM_MODEL) and not RANDOM_MODEL.exists():
            worker.submit(write_random_model, RANDOM_MODEL).result()
        for number in range(1, options.rounds + 1):
            print(f"Round {number} of {options.rounds}", file=sys.stderr)
            figures = measure_ceilings(options.threads) | measure_logosc(options)
            for dtype in options.torch:
                figures |= worker.submit(measure_torch, options, dtype).result()
            rounds.append(figures)
    print_report(options, rounds)


if __name__ == "__main__":
    main()
