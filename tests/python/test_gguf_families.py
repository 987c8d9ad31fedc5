"""A tiny model of each family, from a GGUF file in Q8_0, against transformers.

The files are written here. If LOGOS_LLAMA_CPP names a checkout of llama.cpp, its converter writes
them instead. CI runs a slice of the models, and LOGOS_ALL=1 runs them all.
"""

import json
import math
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import pytest
import test_gguf
import torch
from gguf import GGMLQuantizationType as Type
from gguf_conversion import architecture_of, convert
from gguf_models import CONFIGS, save, tiny_model
from gradient_checks import slice_of
from test_models import TOKENS

logits_of = test_gguf.logits_of

LLAMA_CPP = os.environ.get("LOGOS_LLAMA_CPP")
NAMES = slice_of(list(CONFIGS), 4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives a model's folder, and transformers' logits."""
    top = tmp_path_factory.mktemp("families")

    @cache
    def make(name):
        model = tiny_model(name)
        save(name, model, top / name)
        with torch.inference_mode():
            return top / name, model(torch.tensor([TOKENS]), use_cache=False).logits[0].numpy()

    return make


def converted(folder):
    config = json.loads((folder / "config.json").read_text())
    return convert(folder, config, joins="joined" in folder.name)


def stored(name, weight):
    """As in published files, routers and vectors stay in float32."""
    has_blocks = weight.ndim > 1 and weight.shape[-1] % 32 == 0 and name.endswith(".weight")
    kind = Type.Q8_0 if has_blocks and "_inp" not in name and "norm" not in name else Type.F32
    return gguf.quantize(np.ascontiguousarray(weight), kind), kind


def write(path, arch, keys, tensors):
    blocks = {name: stored(name, weight) for name, weight in tensors.items()}
    return test_gguf.write_gguf(path, arch, keys, blocks)


@pytest.fixture(scope="module")
def file_of(saved):
    if LLAMA_CPP:
        script = Path(__file__).with_name("convert_with_llama_cpp.py")
        folders = [saved(name)[0] for name in NAMES]
        subprocess.run([sys.executable, "-B", script, LLAMA_CPP, *folders], check=True)

    def make(name):
        folder = saved(name)[0]
        assert not (fault := folder / "fault.txt").exists(), fault.read_text()
        file = folder / "model.gguf"
        return file if LLAMA_CPP else write(file, *converted(folder))

    return make


@pytest.fixture
def assert_matches(logits_of, saved):
    def check(file, name, *options):
        expected = saved(name)[1]
        found = logits_of(file, TOKENS, *(options or ["--target", "reference"]))
        assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()

    return check


@pytest.mark.parametrize("name", NAMES)
def test_logits_match_transformers(file_of, assert_matches, name):
    assert_matches(file_of(name), name, "--chunk", 9)


def test_every_table_is_tested(root):
    tables = {path.stem for path in (root / "stdlib/gguf").glob("*.txt")}
    kinds = {name.split("-")[0] for name in CONFIGS}
    tested = {architecture_of(kind) for kind in kinds}
    # The converter picks this one by a model's layers.
    assert tables == tested | {"nemotron_h"}


def test_an_older_deepseek_file_keeps_its_expansion_whole(saved, assert_matches, tmp_path):
    arch, keys, tensors = converted(saved("deepseek_v2")[0])
    for n in range(2):
        halves = [tensors.pop(f"blk.{n}.attn_{part}_b.weight") for part in "kv"]
        whole = np.concatenate([halves[0].swapaxes(1, 2), halves[1]], axis=1)
        tensors[f"blk.{n}.attn_kv_b.weight"] = whole.reshape(-1, whole.shape[-1])
    keys[f"{arch}.attention.head_count_kv"] = 3
    for key in ["key_length", "value_length"]:
        keys[f"{arch}.attention.{key}"] = keys.pop(f"{arch}.attention.{key}_mla")
    file = write(tmp_path / "older.gguf", arch, keys, tensors)
    assert_matches(file, "deepseek_v2", "--chunk", 64)


def test_layers_for_speculative_decoding_are_left_alone(saved, assert_matches, tmp_path):
    arch, keys, tensors = converted(saved("glm4_moe")[0])
    keys |= {f"{arch}.block_count": 3, f"{arch}.nextn_predict_layers": 1}
    for module in ["attn_q", "nextn.eh_proj"]:
        tensors[f"blk.2.{module}.weight"] = np.ones((2, 2), np.float32)
    assert_matches(write(tmp_path / "drafting.gguf", arch, keys, tensors), "glm4_moe")


@pytest.mark.parametrize("name", ["llama-yarn", "qwen3"])
def test_yarn_keys_are_honoured(saved, assert_matches, tmp_path, name):
    assert_matches(write(tmp_path / "yarn.gguf", *converted(saved(name)[0])), name)


def test_a_factor_that_cancels_yarns_gain_has_no_effect(saved, assert_matches, tmp_path):
    """It comes from the setting attn_factor, which transformers does not read."""
    arch, keys, tensors = converted(saved("qwen3")[0])
    gain = 1 + 0.1 * math.log(keys["qwen3.rope.scaling.factor"])
    keys["qwen3.rope.scaling.yarn_attn_factor"] = 1 / gain
    assert_matches(write(tmp_path / "cancelled.gguf", arch, keys, tensors), "qwen3")


def test_a_window_pattern_may_be_a_period(saved, assert_matches, tmp_path):
    arch, keys, tensors = converted(saved("gemma2")[0])
    keys[f"{arch}.attention.sliding_window_pattern"] = 2
    assert_matches(write(tmp_path / "period.gguf", arch, keys, tensors), "gemma2")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma2", "attention.clamp_kqv", 8.0),
        ("gemma2", "attention.sliding_window_pattern", [True]),
        ("gemma2", "attention.sliding_window_pattern", "odd"),
        ("gemma2", "block_count", 2**30),
        ("deepseek_v2", "expert_weights_norm", True),
        ("deepseek_v2", "expert_gating_func", 4),
        ("deepseek_v2", "attention.temperature_scale", 0.1),
        ("glm4_moe", "rope.dimension_sections", [4, 2, 2, 0]),
        ("glm4_moe", "expert_gating_func", 1),
        ("granite", "rope.scaling.finetuned", False),
    ],
)
def test_a_key_that_cannot_be_honoured_is_named(logosc, saved, tmp_path, name, key, value):
    arch, keys, tensors = converted(saved(name)[0])
    file = write(tmp_path / "odd.gguf", arch, keys | {f"{arch}.{key}": value}, tensors)
    assert key in logosc("check", file, status=1).stderr.splitlines()[0]
