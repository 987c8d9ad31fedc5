"""The PyTorch side of gpu_check.py: a Llama in plain torch, its random weights, and its timing.

Each command prints one JSON object. They run as processes so that one that hangs can be stopped.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

Config = dict[str, Any]
Weights = dict[str, Tensor]

REPEATS = 5
LOGITS_TOLERANCE = 1e-4
BANDWIDTH_BYTES = 1 << 31


def layer_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    return {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }


def read_config(folder: Path) -> Config:
    return json.loads((folder / "config.json").read_text())


def write_weights(folder: Path, device: str) -> dict[str, int]:
    def draw(shape: tuple[int, ...]) -> Tensor:
        noise = torch.randn(shape, device=device)
        values = 1 + noise / 10 if len(shape) == 1 else noise / shape[1] ** 0.5
        return values.bfloat16().cpu()

    config = read_config(folder)
    width = config["hidden_size"]
    shapes = {"embed_tokens": (config["vocab_size"], width), "norm": (width,)} | {
        f"layers.{layer}.{name}": shape
        for layer in range(config["num_hidden_layers"])
        for name, shape in layer_shapes(config).items()
    }
    torch.manual_seed(0)
    weights = {f"model.{name}.weight": draw(shape) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return {"weights": sum(each.numel() for each in weights.values())}


class Llama:
    """One sequence, with a tied head and a cache of `context` rows that never moves."""

    def __init__(self, folder: Path, device: str, dtype: torch.dtype, context: int) -> None:
        config = read_config(folder)
        stored = load_file(folder / "model.safetensors", device=device)
        self.epsilon, self.head_width = config["rms_norm_eps"], config["head_dim"]
        self.embedding = stored["model.embed_tokens.weight"].to(dtype)
        self.final_gain = stored["model.norm.weight"].to(dtype)
        cache_shape = (1, config["num_key_value_heads"], context, self.head_width)
        self.layers = [
            {
                name: stored[f"model.layers.{n}.{name}.weight"].to(dtype)
                for name in layer_shapes(config)
            }
            | {name: self.embedding.new_zeros(cache_shape) for name in ("keys", "values")}
            for n in range(config["num_hidden_layers"])
        ]
        self.positions = torch.arange(context, device=device)
        pairs = torch.arange(0, self.head_width, 2, device=device, dtype=torch.float64)
        angles = self.positions[:, None] * config["rope_theta"] ** (-pairs / self.head_width)
        self.cos, self.sin = angles.cos().to(dtype), angles.sin().to(dtype)
        self.run_layer = self.layer

    def compile(self) -> None:
        """The layers share one compiled function, which takes far less time than the whole."""
        self.run_layer = torch.compile(self.layer, fullgraph=True, dynamic=False)

    def normalize(self, x: Tensor, gain: Tensor) -> Tensor:
        return F.rms_norm(x, gain.shape, gain, self.epsilon)

    def layer(
        self,
        x: Tensor,
        own: Weights,
        positions: Tensor,
        cos: Tensor,
        sin: Tensor,
        seen: Tensor | None,
    ) -> Tensor:
        def heads(name: str) -> Tensor:
            product = F.linear(normal, own[f"self_attn.{name}_proj"])
            return product.view(1, x.shape[0], -1, self.head_width).transpose(1, 2)

        def rotate(rows: Tensor) -> Tensor:
            low, high = rows.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

        normal = self.normalize(x, own["input_layernorm"])
        queries, keys, values = rotate(heads("q")), rotate(heads("k")), heads("v")
        own["keys"][:, :, positions] = keys
        own["values"][:, :, positions] = values
        if seen is None:
            mixed = F.scaled_dot_product_attention(
                queries, keys, values, is_causal=True, enable_gqa=True
            ).transpose(1, 2)
        else:
            # A group's heads become rows, since the fused kernels that take a mask take no groups.
            grouped = queries.reshape(1, keys.shape[1], -1, self.head_width)
            mixed = F.scaled_dot_product_attention(grouped, own["keys"], own["values"], seen)
        x = x + F.linear(mixed.reshape(x.shape[0], -1), own["self_attn.o_proj"])
        normal = self.normalize(x, own["post_attention_layernorm"])
        gate, up = F.linear(normal, own["mlp.gate_proj"]), F.linear(normal, own["mlp.up_proj"])
        return x + F.linear(F.silu(gate) * up, own["mlp.down_proj"])

    def last_logits(self, tokens: Tensor, positions: Tensor, seen: Tensor | None) -> Tensor:
        x, cos, sin = self.embedding[tokens], self.cos[positions], self.sin[positions]
        for own in self.layers:
            x = self.run_layer(x, own, positions, cos, sin, seen)
        return F.linear(self.normalize(x[-1:], self.final_gain), self.embedding)

    def prefill(self, tokens: Tensor) -> Tensor:
        return self.last_logits(tokens, self.positions[: len(tokens)], None)

    def decode(self, token: Tensor, position: Tensor) -> Tensor:
        return self.last_logits(token, position, self.positions <= position[:, None])


def compare_logits(folder: Path, device: str, ids: list[int]) -> dict[str, float]:
    """Half the tokens as a prompt and the rest as steps, in float32, against logosc's files."""
    model = Llama(folder, device, torch.float32, len(ids))
    tokens, prompt = torch.tensor(ids, device=device), len(ids) // 2
    rows = [model.prefill(tokens[:prompt])]
    rows += [model.decode(tokens[[n]], model.positions[[n]]) for n in range(prompt, len(ids))]
    expected = torch.cat(rows).cpu()
    errors = {}
    for file in sorted(folder.glob("*.logits")):
        found = load_file(file)["logits"][prompt - 1 :]
        error = errors[file.stem] = float((found - expected).abs().max() / expected.abs().max())
        if not error <= LOGITS_TOLERANCE:
            raise SystemExit(f"with {file.stem}, the logits are off by {error:.2g} of the largest")
    return errors


def median_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(REPEATS))


def as_cuda_graph(work: Callable[[], object]) -> Callable[[], object]:
    # Compiling and cuBLAS's set-up must be over before the capture, and off the default stream.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def measure_speed(options: argparse.Namespace) -> dict[str, float]:
    """As `logosc bench` does: a prompt with one row of logits, and steps from an empty cache."""

    def prepare(context: int) -> tuple[Llama, Tensor]:
        model = Llama(options.model, options.device, torch.bfloat16, context)
        if options.compile:
            model.compile()
        return model, torch.randint(len(model.embedding), (context,), device=options.device)

    def repeatable(work: Callable[[], object]) -> Callable[[], object]:
        return as_cuda_graph(work) if options.compile else work

    reader, prompt = prepare(options.prefill)
    prefill_seconds = median_seconds(repeatable(lambda: reader.prefill(prompt)))

    writer, tokens = prepare(options.decode)
    position = writer.positions[:1].clone()
    step = repeatable(lambda: writer.decode(tokens[position], position))

    def decode() -> None:
        for index in range(options.decode):
            position.fill_(index)
            step()

    return {
        "prefill_tokens_per_second": options.prefill / prefill_seconds,
        "decode_tokens_per_second": options.decode / median_seconds(decode),
    }


def measure_bandwidth(device: str) -> dict[str, float]:
    """The better of a sum and a copy, which counts both its reads and its writes."""
    source = torch.rand(BANDWIDTH_BYTES // 4, device=device)
    copy = torch.empty_like(source)
    seconds = min(median_seconds(source.sum), median_seconds(lambda: copy.copy_(source)) / 2)
    return {"bytes_per_second": BANDWIDTH_BYTES / seconds}


def main() -> None:
    commands: dict[str, Callable[[], object]] = {
        "write": lambda: write_weights(options.model, options.device),
        "compare": lambda: compare_logits(options.model, options.device, options.tokens),
        "speed": lambda: measure_speed(options),
        "bandwidth": lambda: measure_bandwidth(options.device),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("model", type=Path, nargs="?", help="a folder with a config.json")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tokens", type=int, nargs="+", help="whose logits are in MODEL/*.logits")
    parser.add_argument("--prefill", type=int)
    parser.add_argument("--decode", type=int)
    parser.add_argument("--compile", action="store_true", help="and replay CUDA graphs")
    options = parser.parse_args()
    with torch.no_grad():
        print(json.dumps(commands[options.command]()))


if __name__ == "__main__":
    main()
