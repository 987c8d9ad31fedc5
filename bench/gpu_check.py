"""Verifies logosc on an NVIDIA card, and times it beside PyTorch and the card's bandwidth.

Nothing is downloaded. A step that fails or runs out of time is reported, and the others go on.
If OUT names a folder, gpu-check.json is written there after each step.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PREFILL, DECODE = 512, 128
SIZES = ("--prefill", PREFILL, "--decode", DECODE)
SCORED_TOKENS = [(37 * index + 5) % 200 for index in range(24)]
MOST_PROCESSES = 16  # Each holds a context on the card.
KEPT_ERROR_LINES = 12

Result = dict[str, Any]

LLAMA = {
    "model_type": "llama",
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": True,
}
TINY = LLAMA | {
    "vocab_size": 211,
    "hidden_size": 72,
    "intermediate_size": 104,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
# Of whole blocks, and deep enough to fill a product's pipeline.
SMALL = TINY | {"hidden_size": 224, "intermediate_size": 352, "head_dim": 32}
LLAMA_1B = LLAMA | {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}

# Between them they use each instruction of the tensor cores, and each way of staging a side.
ROUNDINGS = [
    "--fast",
    "--activations bf16 --cache bf16",
    "--activations f16 --weights f16 --cache int8",
    "--fast --weights q8_0",
    "--fast --weights q5_0",
    "--fast --weights q4_0 --arch sm_80",
]
WAYS_TO_SCORE = [
    "--block 512",
    "--block 1",
    "--block 1 --launch plain --arch sm_80",
    "--block 1 --launch megakernel",
    "--block 1 --cache-in host",
]
WAYS_TO_RUN = ["", "--fast", "--launch plain", "--launch megakernel"]


class Failure(Exception):
    status = "failed"


class Overrun(Failure):
    status = "out of time"


def attempt(work: Callable[[], Result]) -> Result:
    try:
        return {"status": "ok"} | work()
    except Failure as failure:
        return {"status": failure.status, "detail": str(failure)}


def summary(cases: dict[str, Result]) -> Result:
    counts = Counter(result["status"] for result in cases.values())
    return {
        "status": next((bad for bad in ("failed", "out of time") if bad in counts), "ok"),
        "detail": ", ".join(f"{count} {status}" for status, count in counts.most_common()),
    }


def in_parallel(work: Callable[[str], Result], cases: Sequence[str]) -> dict[str, Result]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_PROCESSES)) as pool:
        return dict(zip(cases, pool.map(work, cases), strict=True))


@dataclass
class Check:
    """The steps, each of which must end by the deadline of the moment."""

    options: argparse.Namespace
    scratch: Path
    deadline: float = 0

    def run(self, *words: object) -> str:
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            raise Overrun
        try:
            done = subprocess.run(
                list(map(str, words)), capture_output=True, text=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise Overrun from None
        except OSError as error:
            raise Failure(error) from None
        if done.returncode != 0:
            lines = (done.stderr or done.stdout).splitlines()[-KEPT_ERROR_LINES:]
            raise Failure("\n".join(lines) or f"exit status {done.returncode}")
        return done.stdout.strip()

    def on_ptx(self, *words: object) -> str:
        simulate = ["--simulate"] if self.options.simulate else []
        return self.run(self.options.logosc, *words, "--target", "ptx", *simulate)

    def torch(self, *words: object) -> Result:
        device = "cpu" if self.options.simulate else "cuda"
        script = ROOT / "bench" / "torch_llama.py"
        return json.loads(self.run(sys.executable, script, *words, "--device", device))

    def model(self, config: Result) -> Path:
        """A checkpoint of random weights, written on first use."""
        folder = self.scratch / f"llama-{config['hidden_size']}"
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=self.scratch))
            (draft / "config.json").write_text(json.dumps(config))
            self.torch("write", draft)
            draft.rename(folder)
        return folder

    def card(self) -> Result:
        query = ("--query-gpu=name,driver_version", "--format=csv,noheader")
        return {"detail": self.run("nvidia-smi", *query)}

    def exemplar(self, file: str, entry: str) -> Result:
        words = ("verify", file, "--entry", entry, "--no-precision")
        result = attempt(lambda: {"detail": self.on_ptx(*words)})
        # What the compiler refuses before any kernel runs says nothing about the card.
        if result["status"] == "failed" and "a fault in logosc" not in result["detail"]:
            emitted = attempt(lambda: {"code": self.on_ptx(*words, "--emit", "code")})
            if emitted == result and "error" in result["detail"]:
                result["status"] = "refused"
        return result

    def class_exemplars(self, name: str) -> dict[str, Result]:
        listed = attempt(
            lambda: json.loads(self.run(self.options.logosc, "classes", name, "--json"))
        )
        if listed["status"] != "ok":
            return {name: listed}
        (about,) = listed["classes"]
        return {f"{name}: {each}": self.exemplar(about["file"], each) for each in about["entries"]}

    def exemplars(self) -> Result:
        every_class = sorted(file.stem for file in (ROOT / "fusion" / "classes").glob("*.lg"))
        classes = in_parallel(self.class_exemplars, self.options.classes or every_class)
        results = {name: result for each in classes.values() for name, result in each.items()}
        return summary(results) | {"exemplars": results}

    def tiny_model(self) -> Result:
        return {"detail": self.on_ptx("verify", self.model(TINY), "--context", 32)}

    def roundings(self) -> Result:
        words = ("verify", self.model(SMALL), "--context", 160, "--no-precision")
        cases = in_parallel(
            lambda flags: attempt(lambda: {"detail": self.on_ptx(*words, *flags.split())}),
            ROUNDINGS,
        )
        return summary(cases) | {"cases": cases}

    def logits(self) -> Result:
        folder = self.model(TINY if self.options.simulate else LLAMA_1B)
        target = "cpu" if self.options.simulate else "ptx"
        ways = WAYS_TO_SCORE[:2] if self.options.simulate else WAYS_TO_SCORE
        words = ("--target", target, "--tokens", ",".join(map(str, SCORED_TOKENS)))

        def score(flags: str) -> Result:
            output = ("--output", folder / f"{flags}.logits")
            return {
                "detail": self.run(
                    self.options.logosc, "score", folder, *words, *output, *flags.split()
                )
            }

        in_parallel(score, ways)
        errors = self.torch("compare", folder, "--tokens", *SCORED_TOKENS)
        error = max(errors.values())
        detail = (
            f"{target} agrees with PyTorch in {len(errors)} ways: off by {error:.2g} of the largest"
        )
        return {"error": error, "errors": errors, "detail": detail}

    def logosc_speed(self, flags: str) -> Result:
        return json.loads(
            self.on_ptx("bench", self.model(LLAMA_1B), *SIZES, "--json", *flags.split())
        )

    def torch_speed(self, *flags: str) -> Result:
        return self.torch("speed", self.model(LLAMA_1B), *SIZES, *flags)

    def steps(self) -> list[tuple[str, int, Callable[[], Result]]]:
        """Each with its share of the time. What a step leaves over goes to the next."""
        verifying: list[tuple[str, int, Callable[[], Result]]] = [
            ("exemplars", 25, self.exemplars),
            ("tiny model", 8, self.tiny_model),
            ("logits", 17, self.logits),
        ]
        if self.options.simulate:
            return verifying
        return [
            ("card", 2, self.card),
            *verifying,
            ("roundings", 8, self.roundings),
            ("bandwidth", 4, lambda: self.torch("bandwidth")),
            *((f"logosc {way}".strip(), 6, partial(self.logosc_speed, way)) for way in WAYS_TO_RUN),
            ("PyTorch eager", 8, self.torch_speed),
            ("PyTorch compiled", 22, lambda: self.torch_speed("--compile")),
        ]


def print_step(name: str, result: Result) -> None:
    def indented(text: str) -> str:
        return text.replace("\n", "\n    ")

    start = f"{name:<28}{result['status']:<12}{result['seconds']:>4.0f} s"
    print(f"{start}  {indented(result.get('detail', ''))}".rstrip())
    for exemplar, each in (result.get("exemplars") or result.get("cases", {})).items():
        if each["status"] == "failed":
            print(f"  {exemplar}\n    {indented(each['detail'])}")
    sys.stdout.flush()


def speed_table(results: dict[str, Result]) -> str:
    """Of the steps that ended well. All read the same weights, so logosc's count serves all."""
    good = {name: result for name, result in results.items() if result["status"] == "ok"}
    card = good["card"]["detail"] if "card" in good else "an unknown card"
    bandwidth = good["bandwidth"]["bytes_per_second"] if "bandwidth" in good else None
    lines = [
        f"Llama-3.2-1B's shapes in BF16, in tokens/s, on {card}",
        f"{'':<28}{f'prefill {PREFILL}':>14}{f'decode {DECODE}':>14}{'of bandwidth':>14}",
    ]
    for name, result in good.items():
        if "decode_tokens_per_second" not in result:
            continue
        prefill, decode = result["prefill_tokens_per_second"], result["decode_tokens_per_second"]
        share = "-"
        if bandwidth and "logosc" in good:
            step_bytes = good["logosc"]["decode"]["weight_bytes"] / DECODE
            share = f"{decode * step_bytes / bandwidth:.0%}"
        lines.append(f"{name:<28}{prefill:>14.0f}{decode:>14.1f}{share:>14}")
    if bandwidth:
        lines.append(f"The card's measured bandwidth: {bandwidth / 1e9:.0f} GB/s")
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev gpu-check", description=__doc__)
    parser.add_argument("--simulate", action="store_true", help="no card, and no timing")
    parser.add_argument("--classes", nargs="+", metavar="ID", help="default: all")
    parser.add_argument("--skip", nargs="+", default=[], metavar="STEP", help="by name")
    parser.add_argument("--seconds", type=float, default=450, help="for all steps; default: 450")
    parser.add_argument("--logosc", type=Path, default=ROOT / "build" / "logosc", help="the binary")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    results: dict[str, Result] = {}
    report = {"version": 1, "simulated": options.simulate, "steps": results}
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(options, Path(scratch), time.monotonic())
        steps = [step for step in check.steps() if step[0] not in options.skip]
        for name, share, work in steps:
            check.deadline += options.seconds * share / sum(each for _, each, _ in steps)
            start = time.monotonic()
            results[name] = attempt(work) | {"seconds": time.monotonic() - start}
            print_step(name, results[name])
            if out := os.environ.get("OUT"):
                Path(out).mkdir(parents=True, exist_ok=True)
                Path(out, "gpu-check.json").write_text(json.dumps(report, indent=1))
    print(
        "\nSimulated: nothing ran on a card." if options.simulate else f"\n{speed_table(results)}"
    )
    sys.exit(any(result["status"] != "ok" for result in results.values()))


if __name__ == "__main__":
    main()
