"""Measures decode of experts, gated delta, latent attention and Mamba-2 against the bandwidth.

The weights are random BF16 of real widths, and nothing is downloaded. A model that is cut to a few
layers has its vocabulary cut in proportion, so that the head keeps its share of a step. Only the
weights that a step must read count: the chosen experts, and not the embedding table. The bandwidth
drifts, so each share is taken within a round, and the table gives the median of the rounds.
"""

import argparse
import json
import math
import statistics
import struct
from pathlib import Path
from typing import Any

import numpy as np
from compare import BUILD, measure_ceilings, run

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

WEIGHT_BYTES = 2
WEIGHT_SPREAD = 0.02
POOL_ITEMS = 1 << 24

MODELS: dict[str, Config] = {
    "Qwen3-30B-A3B": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 2,
        "vocab_size": 151936 * 2 // 48,
        "hidden_size": 2048,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 24,
        "vocab_size": 248320,
        "tie_word_embeddings": True,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "full_attention_interval": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
    },
    "DeepSeek-V2-Lite": {
        "model_type": "deepseek_v2",
        "num_hidden_layers": 2,
        "vocab_size": 102400 * 2 // 27,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "q_lora_rank": None,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "num_experts": 64,
        "n_shared_experts": 2,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1408,
    },
    "Mamba-2-130M": {
        "model_type": "mamba2",
        "num_hidden_layers": 24,
        "vocab_size": 50288,
        "tie_word_embeddings": True,
        "hidden_size": 768,
        "num_heads": 24,
        "head_dim": 64,
        "state_size": 128,
        "n_groups": 1,
        "conv_kernel": 4,
    },
}


def under(module: str, shapes: Shapes) -> Shapes:
    return {f"{module}.{name}": shape for name, shape in shapes.items()}


def feed_forward(width: int, inner: int) -> Shapes:
    return {
        "gate_proj.weight": (inner, width),
        "up_proj.weight": (inner, width),
        "down_proj.weight": (width, inner),
    }


def mixture(config: Config) -> Shapes:
    width, inner = config["hidden_size"], config["moe_intermediate_size"]
    shapes: Shapes = {"gate.weight": (config["num_experts"], width)}
    for expert in range(config["num_experts"]):
        shapes |= under(f"experts.{expert}", feed_forward(width, inner))
    if shared := config.get("n_shared_experts"):
        shapes |= under("shared_experts", feed_forward(width, shared * inner))
    return shapes


def normed_attention(config: Config, gated: bool) -> Shapes:
    width, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    return {
        "q_proj.weight": (2 * queries if gated else queries, width),
        "k_proj.weight": (keys, width),
        "v_proj.weight": (keys, width),
        "o_proj.weight": (width, queries),
        "q_norm.weight": (head,),
        "k_norm.weight": (head,),
    }


def latent_attention(config: Config) -> Shapes:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    still, turning = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
    latent, value = config["kv_lora_rank"], config["v_head_dim"]
    return {
        "q_proj.weight": (heads * (still + turning), width),
        "kv_a_proj_with_mqa.weight": (latent + turning, width),
        "kv_a_layernorm.weight": (latent,),
        "kv_b_proj.weight": (heads * (still + value), latent),
        "o_proj.weight": (width, heads * value),
    }


def gated_delta(config: Config) -> Shapes:
    width, heads = config["hidden_size"], config["linear_num_value_heads"]
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    values = heads * config["linear_value_head_dim"]
    return {
        "in_proj_qkv.weight": (2 * keys + values, width),
        "in_proj_z.weight": (values, width),
        "in_proj_b.weight": (heads, width),
        "in_proj_a.weight": (heads, width),
        "conv1d.weight": (2 * keys + values, 1, config["linear_conv_kernel_dim"]),
        "A_log": (heads,),
        "dt_bias": (heads,),
        "norm.weight": (config["linear_value_head_dim"],),
        "out_proj.weight": (width, values),
    }


def layer_shapes(config: Config, layer: int) -> Shapes:
    width = config["hidden_size"]
    shapes: Shapes = {f"{norm}_layernorm.weight": (width,) for norm in ("input", "post_attention")}
    if "kv_lora_rank" in config:
        shapes |= under("self_attn", latent_attention(config))
    elif (layer + 1) % config.get("full_attention_interval", 1) != 0:
        shapes |= under("linear_attn", gated_delta(config))
    else:
        shapes |= under("self_attn", normed_attention(config, "full_attention_interval" in config))
    if "num_experts" in config:
        return shapes | under("mlp", mixture(config))
    return shapes | under("mlp", feed_forward(width, config["intermediate_size"]))


def mamba_layer(config: Config) -> Shapes:
    width, heads = config["hidden_size"], config["num_heads"]
    inner = heads * config["head_dim"]
    convolved = inner + 2 * config["n_groups"] * config["state_size"]
    mixer: Shapes = {
        "in_proj.weight": (inner + convolved + heads, width),
        "conv1d.weight": (convolved, 1, config["conv_kernel"]),
        "conv1d.bias": (convolved,),
        "A_log": (heads,),
        "D": (heads,),
        "dt_bias": (heads,),
        "norm.weight": (inner,),
        "out_proj.weight": (width, inner),
    }
    return under("mixer", mixer) | {"norm.weight": (width,)}


def model_shapes(config: Config) -> Shapes:
    table = (config["vocab_size"], config["hidden_size"])
    if config["model_type"] == "mamba2":
        backbone: Shapes = {"embeddings.weight": table, "norm_f.weight": table[1:]}
        for layer in range(config["num_hidden_layers"]):
            backbone |= under(f"layers.{layer}", mamba_layer(config))
        return under("backbone", backbone)
    shapes: Shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    for layer in range(config["num_hidden_layers"]):
        shapes |= under(f"model.layers.{layer}", layer_shapes(config, layer))
    return shapes if config.get("tie_word_embeddings") else shapes | {"lm_head.weight": table}


def bytes_of_a_step(config: Config) -> int:
    """The matrices that one token meets."""
    items = 0
    for name, shape in model_shapes(config).items():
        _, is_routed, rest = name.partition(".experts.")
        is_unchosen = is_routed and int(rest.split(".")[0]) >= config["num_experts_per_tok"]
        is_looked_up = "embed_tokens" in name and not config.get("tie_word_embeddings")
        if len(shape) == 2 and not is_unchosen and not is_looked_up:
            items += math.prod(shape)
    return items * WEIGHT_BYTES


def bfloat16(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.float32).view(np.uint32) >> 16).astype("<u2")


def write_model(folder: Path, config: Config) -> None:
    """Matrices are runs from one pool of random numbers, so the disk sets the pace."""
    shapes = model_shapes(config)
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + math.prod(shape) * WEIGHT_BYTES
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    rng = np.random.default_rng(0)
    pool = bfloat16(rng.standard_normal(min(POOL_ITEMS, end), np.float32) * WEIGHT_SPREAD)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            left = math.prod(shape)
            while left > 0:
                part = (
                    pool[rng.integers(len(pool)) :] if len(shape) > 1 else bfloat16(np.ones(left))
                )
                left -= file.write(part[:left].tobytes()) // WEIGHT_BYTES
    (folder / "config.json").write_text(json.dumps(config))


def is_written(folder: Path, config: Config) -> bool:
    """The configuration is written last."""
    file = folder / "config.json"
    return file.exists() and json.loads(file.read_text()) == config


def logosc(*words: object) -> Any:
    return json.loads(run(BUILD / "logosc", *words, "--json")[0])


def cache_bytes_of_a_token(folder: Path) -> int:
    """How the state grows with the context; a gated delta layer's does not."""
    short, long = (logosc("explain", folder, "--context", n)["memory"]["state"] for n in (64, 128))
    return int(long - short) // 64


def report(name: str, options: argparse.Namespace) -> None:
    config, folder = MODELS[name], options.folder / name
    if not is_written(folder, config):
        write_model(folder, config)
    needed = bytes_of_a_step(config)
    sizes = ("--prefill", 0, "--decode", options.decode, "--repeat", 1)
    speeds, ceilings = [], []
    for _ in range(options.rounds):
        ceilings.append(measure_ceilings(options.threads)["most bytes"])
        measured = logosc("bench", folder, "--threads", options.threads, *sizes)
        speeds.append(measured["decode_tokens_per_second"])
    shares = [speed * needed / ceiling for speed, ceiling in zip(speeds, ceilings, strict=True)]

    print(f"{name}, {config['num_hidden_layers']} layers, {options.threads} threads")
    for label, value in {
        "weights, MB": f"{(folder / 'model.safetensors').stat().st_size / 1e6:.0f}",
        "a step must read, MB": f"{needed / 1e6:.1f}",
        "its kernels read, MB": f"{measured['decode']['weight_bytes'] / options.decode / 1e6:.1f}",
        "decode, tokens/s": f"{statistics.median(speeds):.1f}",
        "bandwidth, GB/s": f"{statistics.median(ceilings) / 1e9:.1f}",
        "decode's share of it": f"{statistics.median(shares):.0%}",
        "cache, bytes a token": f"{cache_bytes_of_a_token(folder)}",
    }.items():
        print(f"  {label:<24}{value:>10}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev families", description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS, help="default: all (repeats)")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--decode", type=int, default=64, help="single steps a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=BUILD / "bench", help="keeps the weights")
    options = parser.parse_args()
    if min(options.threads, options.decode, options.rounds) < 1:
        parser.error("--threads, --decode and --rounds must be at least 1")
    for name in options.model or MODELS:
        report(name, options)


if __name__ == "__main__":
    main()
