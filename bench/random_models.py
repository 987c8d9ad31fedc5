"""Writes GGUF files with the shapes of real models and random weights, for measuring speed."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

WEIGHT_SPREAD = 0.02
LONGEST_TOKEN = 12
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


@dataclass(frozen=True)
class Shape:
    family: str
    vocabulary: int
    width: int
    inner: int
    layers: int
    heads: int
    groups: int
    head_width: int
    pre_tokenizer: str
    formats: tuple[str, ...]

    def layer_matrices(self) -> dict[str, tuple[int, int]]:
        queries, keys = self.heads * self.head_width, self.groups * self.head_width
        return {
            "attn_q": (queries, self.width),
            "attn_k": (keys, self.width),
            "attn_v": (keys, self.width),
            "attn_output": (self.width, queries),
            "ffn_gate": (self.inner, self.width),
            "ffn_up": (self.inner, self.width),
            "ffn_down": (self.width, self.inner),
        }

    def layer_norms(self) -> dict[str, int]:
        norms = {"attn_norm": self.width, "ffn_norm": self.width}
        if self.family == "qwen3":
            norms |= {"attn_q_norm": self.head_width, "attn_k_norm": self.head_width}
        return norms

    def matrix_bytes(self, mix: str) -> int:
        matrices = [(head_type(self, mix), self.vocabulary * self.width)] + [
            (matrix_type(self, mix, layer, matrix), rows * columns)
            for layer in range(self.layers)
            for matrix, (rows, columns) in self.layer_matrices().items()
        ]
        sizes = gguf.GGML_QUANT_SIZES
        return sum(count // sizes[kind][0] * sizes[kind][1] for kind, count in matrices)


# fmt: off
SHAPES = {
    "SmolLM2-135M": Shape(
        "llama", vocabulary=49152, width=576, inner=1536, layers=30, heads=9, groups=3,
        head_width=64, pre_tokenizer="smollm", formats=("BF16", "F16", "Q8_0", "Q4_0"),
    ),
    "Qwen3-0.6B": Shape(
        "qwen3", vocabulary=151936, width=1024, inner=3072, layers=28, heads=16, groups=8,
        head_width=128, pre_tokenizer="qwen2", formats=("BF16", "F16", "Q8_0", "Q4_0", "Q4_K_M"),
    ),
}
# fmt: on


def head_type(shape: Shape, mix: str) -> Type:
    """As llama-quantize chooses for an embedding that is also the head."""
    if not mix.startswith("Q4"):
        return Type[mix]
    return Type.Q6_K if shape.width % 256 == 0 else Type.Q8_0


def matrix_type(shape: Shape, mix: str, layer: int, matrix: str) -> Type:
    """Q4_K_M gives two matrices more bits in the outer eighths of the layers, and every third."""
    if mix != "Q4_K_M":
        return Type[mix]
    inner_layers = range(shape.layers // 8, 7 * shape.layers // 8)
    favoured = layer not in inner_layers or layer in inner_layers[2::3]
    return Type.Q6_K if favoured and matrix in ("attn_v", "ffn_down") else Type.Q4_K


def blocks_with_scales(rng: np.random.Generator, kind: Type, scales: np.ndarray) -> np.ndarray:
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = rng.integers(1 << 16, size=(len(scales), size // 2), dtype=np.uint16).view(np.float16)
    blocks[:, -1 if kind in (Type.Q6_K, Type.Q3_K) else 0] = scales
    # These formats subtract a minimum, which here takes away the mean of their quants.
    mean_quant = {Type.Q4_K: 7.5, Type.Q5_K: 15.5, Type.Q4_1: -7.5, Type.Q5_1: -15.5}
    if kind in mean_quant:
        blocks[:, 1] = scales * mean_quant[kind]
    return blocks.view(np.uint8)


def random_matrix(
    rng: np.random.Generator, kind: Type, rows: int, columns: int, spread: float = WEIGHT_SPREAD
) -> np.ndarray:
    """The stored form of values around 0. All the bits of a block but its scales are random."""
    block = gguf.GGML_QUANT_SIZES[kind][0]
    if block == 1:
        return gguf.quantize(rng.standard_normal((rows, columns), np.float32) * spread, kind)
    unit_spread = gguf.dequantize(blocks_with_scales(rng, kind, np.ones(64)), kind).std()
    count = rows * columns // block
    scales = rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count) * spread / unit_spread
    return blocks_with_scales(rng, kind, scales).reshape(rows, -1)


def tensors(shape: Shape, mix: str) -> Iterator[tuple[str, np.ndarray, Type]]:
    rng = np.random.default_rng(0)
    kind = head_type(shape, mix)
    yield "token_embd", random_matrix(rng, kind, shape.vocabulary, shape.width), kind
    yield "output_norm", np.ones(shape.width, np.float32), Type.F32
    for layer in range(shape.layers):
        for norm, width in shape.layer_norms().items():
            yield f"blk.{layer}.{norm}", np.ones(width, np.float32), Type.F32
        for matrix, (rows, columns) in shape.layer_matrices().items():
            kind = matrix_type(shape, mix, layer, matrix)
            yield f"blk.{layer}.{matrix}", random_matrix(rng, kind, rows, columns), kind


def add_tokenizer(writer: gguf.GGUFWriter, shape: Shape) -> None:
    """Byte-level BPE with random merges, as large as the real one and so as slow to load."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    tokens = [chr(code) for code in [*visible, *range(0x100, 0x200 - len(visible))]]
    halves = [*"abcdefghijklmnopqrstuvwxyzĠ"]
    merges: dict[str, str] = {}
    chance = random.Random(0)
    while len(tokens) + len(merges) + len(SPECIAL_TOKENS) < shape.vocabulary:
        left, right = chance.choices(halves, k=2)
        if left + right not in merges:
            merges[left + right] = f"{left} {right}"
            if len(left + right) <= LONGEST_TOKEN // 2:
                halves.append(left + right)
    tokens += merges
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(shape.pre_tokenizer)
    writer.add_token_list(tokens + SPECIAL_TOKENS)
    writer.add_token_types(
        [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * len(SPECIAL_TOKENS)
    )
    writer.add_token_merges(list(merges.values()))
    writer.add_bos_token_id(len(tokens))
    writer.add_eos_token_id(shape.vocabulary - 1)
    writer.add_add_bos_token(False)


def write_model(path: Path, shape: Shape, mix: str) -> None:
    draft = path.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, shape.family)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{mix}"])
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.inner)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.groups)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    add_tokenizer(writer, shape)
    for name, data, kind in tensors(shape, mix):
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.rename(path)
