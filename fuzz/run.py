"""Fuzzes each target for an amount of CPU time, or until it finds a fault."""

import argparse
import math
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

from seeds import ROOT, SEEDS

BUILD = ROOT / "build-sanitized"

# libFuzzer can only count the time on the clock, so a busy machine needs several rounds.
SHORTEST_ROUND = 30


def seeded_corpus(target: str) -> Path:
    corpus = BUILD / "corpus" / target
    if not corpus.exists():
        seeds = list(SEEDS[target]())
        corpus.mkdir(parents=True)
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
    return corpus


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target: str, seconds: int, flags: list[str]) -> bool:
    corpus = seeded_corpus(target)
    log = corpus.with_suffix(".log")
    command = [f"{BUILD}/fuzz_{target}", str(corpus), f"-artifact_prefix={corpus}-"]
    command += ["-print_final_stats=1", "-max_len=8192", "-timeout=60", *flags]
    if (words := ROOT / "fuzz" / f"{target}.dict").exists():
        command.append(f"-dict={words}")
    start, runs = cpu_seconds(), 0
    while (left := start + seconds - cpu_seconds()) > 0:
        limit = math.ceil(max(left, min(seconds, SHORTEST_ROUND)))
        with log.open("w") as output:
            ending = subprocess.run([*command, f"-max_total_time={limit}"], stderr=output)
        report = log.read_text(errors="replace")
        runs += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", report)))
        print(f"{target}: {runs} runs in {cpu_seconds() - start:.0f} s of CPU", flush=True)
        if ending.returncode != 0:
            print(f"{target}: a fault; {os.path.relpath(log)} has the report and names the input")
            return False
    return True


def main() -> int:
    known = sorted(source.stem for source in (ROOT / "fuzz").glob("*.cpp"))
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"all by default: {', '.join(known)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
    parser.add_argument("--flag", action="append", default=[], help="for libFuzzer: --flag=-seed=1")
    arguments = parser.parse_args()
    targets = arguments.targets or known
    if unknown := set(targets) - set(known):
        parser.error(f"there is no target {min(unknown)}")
    programs = [f"fuzz_{target}" for target in targets]
    subprocess.run(["cmake", "--build", BUILD, "--target", *programs], check=True)
    passes = [fuzz(target, arguments.seconds, arguments.flag) for target in targets]
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
