"""Races `logosc serve --fast` against llama-server: total tokens a second, for several clients.

Both servers load the same GGUF file and take turns; the one that waits is stopped. In a turn, all
the clients send a prompt at once, and each reads a fixed number of new tokens. No two prompts start
alike, so neither server has a prefix to reuse. The time includes reading the prompts.
"""

import argparse
import http.client
import itertools
import json
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from compare import positive
from random_models import SHAPES, write_model
from runners import BUILD, LlamaBench, RaceError

HOST = "127.0.0.1"
SECONDS_TO_START = 600
PROMPT_IDS = range(300, 20_000)  # Ordinary tokens in any real vocabulary.


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    def __init__(self, *words: object, environment: Mapping[str, str] | None = None) -> None:
        self.program, self.port = words[0], free_port()
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        command = list(map(str, [*words, "--host", HOST, "--port", self.port]))
        self.process = subprocess.Popen(command, stdout=self.log, stderr=self.log, env=environment)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_START
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, http.client.HTTPException):
                if self.ask("/health")[0] == 200:
                    return
            time.sleep(0.2)
        self.log.seek(0)
        raise RaceError(f"{self.program} did not start:\n{self.log.read()[-2000:]}")

    def ask(self, path: str, body: object = None) -> tuple[int, str]:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=3600)) as connection:
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def complete(self, prompt: list[int], options: argparse.Namespace) -> None:
        body = {
            "prompt": prompt,
            "max_tokens": options.tokens,
            "temperature": 0,
            "ignore_eos": True,
        }
        if options.stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        status, text = self.ask("/v1/completions", body)
        if status == 200 and options.stream:
            text = [line for line in text.split("\n") if line.startswith("data: {")][-1][6:]
        usage = json.loads(text).get("usage", {}) if status == 200 else {}
        counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
        if counts != (len(prompt), options.tokens) or cached != 0:
            raise RaceError(f"{self.program} did other work than it was asked for: {text[-500:]}")

    def take_turn(self, prompts: list[list[int]], options: argparse.Namespace) -> float:
        """Gives new tokens a second."""
        self.process.send_signal(signal.SIGCONT)
        start = time.perf_counter()
        with ThreadPoolExecutor(len(prompts)) as clients:
            list(clients.map(self.complete, prompts, itertools.repeat(options)))
        seconds = time.perf_counter() - start
        self.process.send_signal(signal.SIGSTOP)
        return len(prompts) * int(options.tokens) / seconds

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.log.close()


def model_file(options: argparse.Namespace) -> Path:
    path = Path(options.model or options.models / f"{options.shape}-{options.format}.gguf")
    if not options.model and not path.exists():
        if options.format not in SHAPES[options.shape].formats:
            raise RaceError(f"{options.shape} does not come in {options.format}")
        print(f"Writing {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_model(path, SHAPES[options.shape], options.format)
    return path


def start_servers(stack: ExitStack, model: Path, options: argparse.Namespace) -> dict[str, Server]:
    """llama-server runs without and with flash attention."""
    clients, threads = options.clients, options.threads
    context = -(-(options.prompt + options.tokens + 1) // 256) * 256  # As llama.cpp rounds it.
    ours = (BUILD / "logosc", "serve", model, "--fast", "--threads", threads)
    theirs = (options.llama_server, "-m", model, "-t", threads, "-ngl", 0, "--load-mode", "none")
    servers = {}

    def add(name: str, server: Server) -> None:
        servers[name] = stack.enter_context(closing(server))
        server.wait_until_ready()
        server.process.send_signal(signal.SIGSTOP)

    add("logosc", Server(*ours, "--parallel", clients, "--context", context))
    for flash in ("off", "on"):
        # Its store of old prompts is off, as saving them would cost it time and gain it nothing.
        settings = ("-np", clients, "-c", clients * context, "-fa", flash, "--cache-ram", 0)
        peer = Server(*theirs, *settings, environment=LlamaBench.environment)
        add(f"llama-server -fa {flash}", peer)
    return servers


def race(options: argparse.Namespace) -> dict[str, list[float]]:
    generator = random.Random(0)
    firsts = iter(generator.sample(PROMPT_IDS, (options.turns + 1) * options.clients))
    with ExitStack() as stack:
        servers = start_servers(stack, model_file(options), options)
        rates: dict[str, list[float]] = {name: [] for name in servers}
        for _ in range(options.turns + 1):
            prompts = [
                [next(firsts), *generator.choices(PROMPT_IDS, k=options.prompt - 1)]
                for _ in range(options.clients)
            ]
            for name, server in servers.items():
                rates[name].append(server.take_turn(prompts, options))
    return {name: each[1:] for name, each in rates.items()}  # The first turn only warms up.


def report(rates: dict[str, list[float]]) -> str:
    lines = ["| server | median tokens/s | least | most |", "|---|--:|--:|--:|"]
    for name, each in rates.items():
        lines.append(
            f"| {name} | {statistics.median(each):.1f} | {min(each):.1f} | {max(each):.1f} |"
        )
    peer = max(rates.keys() - {"logosc"}, key=lambda name: statistics.median(rates[name]))
    leads = [ours / theirs for ours, theirs in zip(rates["logosc"], rates[peer], strict=True)]
    spread = f"{min(leads):.2f} to {max(leads):.2f}"
    return "\n".join([*lines, "", f"Over {peer}: {statistics.median(leads):.2f}x ({spread})"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev serving", description=__doc__)
    add = parser.add_argument
    add("--llama-server", type=Path, required=True, help="a llama-server built for this machine")
    add("--model", type=Path, help="a GGUF file (default: random weights, as in ./dev race)")
    add("--shape", choices=SHAPES, default="Qwen3-0.6B", help="default: Qwen3-0.6B")
    add("--format", type=str.upper, default="Q4_K_M", help="default: Q4_K_M")
    add("--models", type=Path, default=BUILD / "bench", help="where the random files are kept")
    add("--clients", type=positive, default=8, help="default: 8")
    add("--prompt", type=positive, default=64, help="tokens in each prompt (default: 64)")
    add("--tokens", type=positive, default=64, help="new tokens for each client (default: 64)")
    add("--stream", action="store_true", help="the clients ask for streams")
    add("--turns", type=positive, default=5, help="default: 5")
    add("--threads", type=positive, default=2, help="default: 2")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    # Its servers are stopped between turns, and would stay so if it did not unwind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        print(report(race(options)))
    except (RaceError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
