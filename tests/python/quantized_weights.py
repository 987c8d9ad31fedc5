"""Random weights as each quantization method stores them, and their values by its definition."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import bfloat16, float16, float32
from torch import float8_e4m3fn as e4m3
from torch import float8_e5m2 as e5m2


def packed(numbers, bits, axis, order=None):
    """Puts 32 / bits numbers along the axis into each int32, the first in its lowest bits."""
    count = 32 // bits
    numbers = numbers.movedim(axis, -1).long()
    numbers = torch.nn.functional.pad(numbers, (0, -numbers.shape[-1] % count))
    fields = numbers.unflatten(-1, (-1, count))[..., order or list(range(count))]
    return (fields << bits * torch.arange(count)).sum(-1).int().movedim(-1, axis).contiguous()


def random_scales(shape, size, dtype):
    return ((0.5 + torch.rand(shape)) * size).to(dtype)


def spread(scales, shape, tile):
    """A grid of scales, repeated for each element of a weight."""
    full = scales.float().repeat_interleave(tile[0], -2).repeat_interleave(tile[1], -1)
    return full[..., : shape[-2], : shape[-1]]


def integers(shape, bits, group, dtype, symmetric, shuffled):
    """Unsigned codes, zeros and scales, each column's group, and the values."""
    rows, cols = shape
    groups = torch.arange(cols) // (cols if group == -1 else group)
    grid = (rows, int(groups[-1]) + 1)
    groups = groups[torch.randperm(cols)] if shuffled else groups
    codes = torch.randint(2**bits, shape)
    zeros = torch.full(grid, 2 ** (bits - 1)) if symmetric else torch.randint(2**bits, grid)
    scales = random_scales(grid, 0.3 / 2**bits, dtype)
    values = (codes - zeros[:, groups]) * scales.float()[:, groups]
    return codes, zeros, scales, groups.int(), values


# Each of these gives a weight's tensors, by what follows "weight" or replaces it, and its values.


def awq(shape, group, dtype=float16):
    codes, zeros, scales, _, values = integers(shape, 4, group, dtype, False, False)
    pack = partial(packed, bits=4, axis=1, order=[0, 2, 4, 6, 1, 3, 5, 7])
    return {"qweight": pack(codes.T), "qzeros": pack(zeros.T), "scales": scales.T}, values


def gptq(shape, bits, group, symmetric, shuffled, version):
    codes, zeros, scales, groups, values = integers(
        shape, bits, group, float16, symmetric, shuffled
    )
    stored = (zeros - 1) % 2**bits if version == 1 else zeros
    tensors = {"qweight": packed(codes.T, bits, 0), "qzeros": packed(stored.T, bits, 1)}
    return tensors | {"scales": scales.T, "g_idx": groups}, values


def pack_quantized(shape, bits, group, symmetric, shuffled):
    codes, zeros, scales, groups, values = integers(
        shape, bits, group, bfloat16, symmetric, shuffled
    )
    tensors = {"weight_packed": packed(codes, bits, 1), "weight_scale": scales}
    tensors["weight_shape"] = torch.tensor(shape)
    if not symmetric:
        tensors["weight_zero_point"] = packed(zeros, bits, 0)
    return tensors | ({"weight_g_idx": groups} if shuffled else {}), values


def int_quantized(shape, symmetric):
    codes, zeros, scales, _, values = integers(shape, 8, -1, float16, symmetric, False)
    tensors = {"weight": (codes - 128).to(torch.int8), "weight_scale": scales}
    return tensors | {"weight_zero_point": (zeros - 128).to(torch.int8)}, values


def fp8(shape, tile, scale_name, kind=e4m3, dtype=float32, powers=False):
    """`tile` has -1 for a whole axis."""
    codes = torch.randint(256, shape, dtype=torch.uint8).view(kind)
    codes = codes.float().nan_to_num(0, 0, 0).to(kind)
    tile = [whole if size == -1 else size for size, whole in zip(tile, shape[-2:], strict=True)]
    grid = [*shape[:-2], -(-shape[-2] // tile[0]), -(-shape[-1] // tile[1])]
    scales = random_scales(grid, 0.5 / torch.finfo(kind).max, float32)
    scales = (scales.log2().round().exp2() if powers else scales).to(dtype)
    values = codes.float() * spread(scales, shape, tile)
    stored = scales.reshape(()) if scales.numel() == 1 else scales
    return {"weight": codes, scale_name: stored, "input_scale": torch.ones(1)}, values


def mxfp4(shape, exponents=(119, 123)):
    """As stored, with the runs along the last axis."""
    grid = (*shape[:-1], shape[-1] // 32)
    blocks = torch.randint(256, (*grid, 16), dtype=torch.uint8)
    return {"_blocks": blocks, "_scales": torch.randint(*exponents, grid, dtype=torch.uint8)}


@dataclass
class Method:
    config: dict
    weight: partial
    held_as: str  # The type in memory, if 32 divides the columns.
    multiples: tuple = (1, 1)  # What must divide the rows and the columns.


def awq_method(group, held_as, dtype=float16):
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}
    return Method(config, partial(awq, group=group, dtype=dtype), held_as, (8, 1))


def gptq_method(bits, group, held_as, symmetric=False, shuffled=False, version=1):
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": symmetric}
    config |= {"desc_act": shuffled, "damp_percent": 0.1}
    config |= {"checkpoint_format": "gptq_v2"} if version == 2 else {}
    options = {"symmetric": symmetric, "shuffled": shuffled, "version": version}
    return Method(config, partial(gptq, bits=bits, group=group, **options), held_as, (1, 8))


def fp8_method(tile, name, held_as="f32", **options):
    config = {"quant_method": "fp8", "weight_block_size": None if -1 in tile else tile}
    return Method(config, partial(fp8, tile=tile, scale_name=name, **options), held_as)


def compressed(layout, weight, held_as, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    config = {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}
    return Method(config | {"sparsity_config": {}, "transform_config": {}}, weight, held_as)


def packed_method(bits, group, held_as, symmetric=True, shuffled=False):
    weight = partial(pack_quantized, bits=bits, group=group, symmetric=symmetric, shuffled=shuffled)
    scheme = {"strategy": "channel"} if group == -1 else {"strategy": "group", "group_size": group}
    return compressed(
        "pack-quantized", weight, held_as, type="int", num_bits=bits, symmetric=symmetric, **scheme
    )


def float_method(tile, **scheme):
    weight = partial(fp8, tile=tile, scale_name="weight_scale", dtype=bfloat16)
    return compressed("float-quantized", weight, "f32", type="float", num_bits=8, **scheme)


def byte_method(symmetric, held_as):
    weight = partial(int_quantized, symmetric=symmetric)
    scheme = {"type": "int", "num_bits": 8, "strategy": "channel", "symmetric": symmetric}
    return compressed("int-quantized", weight, held_as, **scheme)


METHODS = {
    "awq": awq_method(32, "q4_z"),
    "awq_short_last_group": awq_method(64, "q4_z", bfloat16),
    "awq_small_groups": awq_method(16, "f32"),
    "gptq": gptq_method(4, 64, "q4_z"),
    "gptq_symmetric": gptq_method(4, 32, "q4_0", symmetric=True),
    "gptq_v2_whole_rows": gptq_method(4, -1, "q4_z", version=2),
    "gptq_v2_symmetric": gptq_method(4, 32, "q4_0", symmetric=True, version=2),
    "gptq_desc_act": gptq_method(4, 32, "f32", shuffled=True),
    "gptq_odd_groups": gptq_method(4, 20, "f32"),
    "gptq_8": gptq_method(8, 32, "f32"),
    "gptq_8_symmetric": gptq_method(8, 64, "q8_0", symmetric=True),
    "fp8_tensor": fp8_method([-1, -1], "weight_scale"),
    "fp8_channel": fp8_method([1, -1], "weight_scale", kind=e5m2, dtype=float16),
    "fp8_blocks": fp8_method([16, 40], "weight_scale_inv"),
    "fp8_powers": fp8_method([16, 40], "weight_scale_inv", "bf16", powers=True),
    "fp8_e8m0": fp8_method(
        [1, 32], "weight_scale_inv", "bf16", powers=True, dtype=torch.float8_e8m0fnu
    ),
    "float_tensor": float_method([-1, -1], strategy="tensor"),
    "float_channel": float_method([1, -1], strategy="channel"),
    "float_blocks": float_method([16, 40], strategy="block", block_structure=[16, 40]),
    "packed": packed_method(4, 32, "q4_0"),
    "packed_zeros": packed_method(4, 64, "q4_z", symmetric=False),
    "packed_actorder": packed_method(4, 32, "f32", symmetric=False, shuffled=True),
    "packed_8": packed_method(8, -1, "q8_0"),
    "bytes": byte_method(True, "q8_0"),
    "bytes_zeros": byte_method(False, "f32"),
}
