"""logosc and llama-bench as processes that stay loaded, and run only when it is their turn."""

import csv
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build"

# For a flag in /proc/cpuinfo, an instruction that any build of ggml for it holds.
INSTRUCTIONS = {
    "avx2": r"vpmaddubsw.*%ymm",
    "fma": r"vfmadd",
    "avx512f": r"%zmm",
    "avx512_vnni": r"vpdpbusd",
    "avx_vnni": r"vpdpbusd",
    "asimddp": r"\bsdot\b",
    "i8mm": r"\bsmmla\b",
}


class RaceError(Exception):
    pass


@dataclass(frozen=True)
class Work:
    """One timed run: a prompt, or else single steps after `depth` tokens."""

    prompt: int = 0
    steps: int = 0
    depth: int = 0


def run(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, errors="replace")
    if done.returncode != 0:
        raise RaceError(f"{words[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def seconds_to_run(*words: object) -> float:
    start = time.perf_counter()
    run(*words)
    return time.perf_counter() - start


class Paced:
    """Prints a line for each turn. It is stopped between turns, so no idle thread spins."""

    environment: Mapping[str, str] = os.environ

    def __init__(self, *words: object) -> None:
        self.words = list(map(str, words))
        self.process: subprocess.Popen[str] | None = None
        self.errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115

    def next_line(self) -> str:
        self.process = self.process or subprocess.Popen(
            self.words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            env=self.environment,
        )
        assert self.process.stdin is not None and self.process.stdout is not None
        self.process.send_signal(signal.SIGCONT)
        if self.process.poll() is None:
            os.write(self.process.stdin.fileno(), b"\n")
        line = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        if not line:
            self.errors.seek(0)
            raise RaceError(f"{self.words[0]} failed:\n{self.errors.read()[-2000:]}")
        return str(line)

    def process_file(self, name: str) -> Path:
        assert self.process is not None
        return Path(f"/proc/{self.process.pid}/{name}")

    def peak_bytes(self) -> int:
        status = self.process_file("status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None
        self.errors.close()


class Ceilings(Paced):
    def __init__(self, threads: int) -> None:
        super().__init__(BUILD / "ceilings", threads, "--paced")

    def measure(self) -> dict[str, float]:
        return dict(json.loads(self.next_line()))


class Runner(Paced):
    """Each turn is one timed run."""

    def seconds_in(self, line: str) -> float:
        raise NotImplementedError

    def take_turn(self) -> float:
        start = time.perf_counter()
        seconds = self.seconds_in(self.next_line())
        if seconds > time.perf_counter() - start:
            raise RaceError(f"{self.words[0]} was stopped within a timed run; the machine is busy")
        return seconds


class Logosc(Runner):
    def __init__(self, model: Path, work: Work, threads: int, *options: str) -> None:
        sizes = ("--prefill", work.prompt, "--decode", work.steps, "--depth", work.depth)
        # llama-bench too makes its cache no longer than the run needs.
        context = work.prompt + work.steps + work.depth
        settings = ("--threads", threads, "--context", context, "--paced", *options)
        super().__init__(BUILD / "logosc", "bench", model, *sizes, *settings)

    def seconds_in(self, line: str) -> float:
        return float(line)


class LlamaBench(Runner):
    """Takes a turn on each of `models`. It sets each up untimed, and is stopped meanwhile."""

    # logosc asks for huge pages, which matter much in a virtual machine. So the peers get them too.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}

    def __init__(
        self, program: Path, models: list[Path], work: Work, threads: int, *options: object
    ) -> None:
        # The last is named once more, so that the process outlives its last turn.
        names = ",".join(map(str, [*models, models[-1]]))
        settings = ("-p", work.prompt, "-n", work.steps, "-t", threads, "-ngl", 0, "-r", 1)
        super().__init__(program, "-m", names, *settings, "-o", "csv", *options)
        self.options = " ".join(map(str, options))
        self.columns: list[str] = []

    def seconds_in(self, line: str) -> float:
        return float(next(csv.reader([line]))[self.columns.index("avg_ns")]) / 1e9

    def next_line(self) -> str:
        self.columns = self.columns or super().next_line().strip().split(",")
        return super().next_line()

    def kernels_file(self) -> Path:
        """The CPU back end that it has loaded, or the program itself if it is linked statically."""
        maps = self.process_file("maps").read_text()
        library = re.search(r"/.*libggml-cpu.*", maps) or re.search(r"/.*libggml\.so.*", maps)
        return Path(library[0]) if library else self.process_file("exe").resolve()


def llama_cpp(program: Path, models: list[Path], work: Work, threads: int) -> list[LlamaBench]:
    """Without and with flash attention."""
    # It would read the whole prompt twice a turn; the trial before the turns is its warm-up.
    options = ("--load-mode", "none", "-d", work.depth, *(["--no-warmup"] if work.prompt else []))
    return [LlamaBench(program, models, work, threads, "-fa", on, *options) for on in (0, 1)]


def ik_llama_cpp(program: Path, models: list[Path], work: Work, threads: int) -> list[LlamaBench]:
    """With the weights as the file has them, and repacked at loading."""
    options = ("-mmp", 0, "-fa", 1)
    return [LlamaBench(program, models, work, threads, *options, "-rtr", on) for on in (0, 1)]


def unused_features(cpu_flags: list[str], assembly: str) -> list[str]:
    return [
        flag
        for flag, instruction in INSTRUCTIONS.items()
        if flag in cpu_flags and not re.search(instruction, assembly)
    ]


def check_peer(program: Path, model: Path) -> None:
    """llama-bench does not tell what it was built for, so its code is read."""
    peer = LlamaBench(program, [model] * 8, Work(steps=1), threads=1)
    try:
        peer.take_turn()
        kernels = peer.kernels_file()
    finally:
        peer.close()
    assembly = run("objdump", "--disassemble", "--no-show-raw-insn", kernels)
    if unused := unused_features(Path("/proc/cpuinfo").read_text().split(), assembly):
        raise RaceError(
            f"{kernels} was built without {', '.join(unused)}, which this processor has, so it is"
            " no fair peer; build it here with -DGGML_NATIVE=ON"
        )
