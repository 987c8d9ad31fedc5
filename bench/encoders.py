"""Races an encoder and two vision models against OpenVINO and ONNX Runtime, in float32.

The checkpoints come from the hub. Each side's results are compared with transformers', and then
the sides take turns. The peers are imported from --peers, a folder that holds the Python packages
openvino, onnxruntime and onnx.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from compare import positive
from runners import BUILD

sys.path.append(str(BUILD / "python"))
import logosc

# Longer than any side's threads spin after their last work.
PAUSE_SECONDS = 0.2
TURN_SECONDS = 0.4

Inputs = dict[str, np.ndarray]
Pass = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Case:
    checkpoint: str
    result: str
    inputs: Inputs

    def reference(self) -> torch.nn.Module:
        is_vision = "pixel_values" in self.inputs
        auto = transformers.AutoModelForImageClassification if is_vision else transformers.AutoModel
        return Picked(auto.from_pretrained(self.checkpoint), self).eval()


class Picked(torch.nn.Module):
    """A model that takes its inputs in order and gives one result, as an export needs."""

    def __init__(self, model: torch.nn.Module, case: Case) -> None:
        super().__init__()
        self.model, self.case = model, case

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.case.inputs, inputs, strict=True)))[self.case.result]


def cases() -> dict[str, Case]:
    random = np.random.default_rng(0)
    ids = random.integers(1000, 30000, (8, 128))
    text = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    image = {"pixel_values": random.standard_normal((1, 3, 224, 224), np.float32)}
    return {
        "minilm": Case("sentence-transformers/all-MiniLM-L6-v2", "last_hidden_state", text),
        "resnet": Case("microsoft/resnet-50", "logits", image),
        "vit": Case("google/vit-base-patch16-224", "logits", image),
    }


def peers_for(file: Path, inputs: Inputs, threads: int) -> dict[str, Pass]:
    # OpenVINO's converter reports its own import over the network, and is not needed.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import onnxruntime
    import openvino

    onnxruntime.disable_telemetry_events()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options)
    return {
        "OpenVINO": lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0],
        "ONNX Runtime": lambda: session.run(None, inputs)[0],
    }


def take_turn(run: Pass) -> float:
    time.sleep(PAUSE_SECONDS)
    run()
    seconds: list[float] = []
    while sum(seconds) < TURN_SECONDS:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def race(name: str, case: Case, options: argparse.Namespace) -> str:
    model, tensors = case.reference(), tuple(map(torch.from_numpy, case.inputs.values()))
    with torch.no_grad():
        expected = model(*tensors).numpy()
    file = BUILD / "bench" / f"{name}.onnx"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        torch.onnx.export(model, tensors, file, input_names=list(case.inputs), dynamo=False)

    program = logosc.load(case.checkpoint, threads=options.threads, tuning=False)
    sides: dict[str, Pass] = {"logosc": lambda: program.results(**case.inputs)[case.result]}
    sides |= peers_for(file, case.inputs, options.threads)
    errors = {side: float(np.abs(run() - expected).max()) for side, run in sides.items()}
    turns = [{side: take_turn(run) for side, run in sides.items()} for _ in range(options.turns)]

    cells = [f"{errors['logosc']:.1e}"]
    for side in sides:
        cell = f"{1000 * statistics.median(turn[side] for turn in turns):.1f} ms"
        if side != "logosc":
            lead = statistics.median(turn[side] / turn["logosc"] for turn in turns)
            cell += f" ({lead:.2f}x; error {errors[side]:.0e})"
        cells.append(cell)
    return f"| {case.checkpoint} | {' | '.join(cells)} |"


def main() -> None:
    known = cases()
    parser = argparse.ArgumentParser(prog="./dev encoders", description=__doc__)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=known, default=list(known))
    parser.add_argument("--turns", type=positive, default=9, help="default: 9")
    parser.add_argument("--threads", type=positive, default=2, help="default: 2")
    options = parser.parse_args()
    sys.path.append(str(options.peers))
    print("| | largest error | logosc | OpenVINO | ONNX Runtime |\n|---|--:|--:|--:|--:|")
    for name in options.models:
        print(race(name, known[name], options), flush=True)


if __name__ == "__main__":
    main()
