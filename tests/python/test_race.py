"""The parts of the race against llama.cpp that need neither it nor a clock."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from divergence import divergence, log_softmax
from race import decode_bytes, prompt_flops
from race_report import chart, tables
from random_models import Shape, write_model
from runners import Logosc, Work, unused_features

SHAPE = Shape("qwen3", 400, 256, 512, 2, 4, 2, 64, "qwen2", ("Q4_K_M",))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("race") / "tiny.gguf"
    write_model(path, SHAPE, "Q4_K_M")
    return path


def test_the_work_is_no_more_than_logosc_counts(logosc, model):
    report = json.loads(logosc("bench", model, "--prefill", 100, "--decode", 3, "--json").stdout)
    assert 0.8 < prompt_flops(SHAPE, 100) / report["prefill"]["flops"] <= 1
    cache = (1 + 2 + 3) * 2 * 2 * 128 * 2
    assert decode_bytes(SHAPE, "Q4_K_M", Work(steps=3)) - cache == report["decode"]["weight_bytes"]


def test_a_paced_bench_runs_once_for_each_line(logosc, model):
    sizes = ("--prefill", 0, "--decode", 2, "--depth", 5)
    printed = logosc("bench", model, *sizes, "--paced", input=b"\n\n\n").stdout
    assert [float(line) > 0 for line in printed.splitlines()] == [True] * 3


def test_a_runner_stays_loaded_between_turns(model):
    runner = Logosc(model, Work(prompt=5), threads=1)
    try:
        assert runner.take_turn() > 0 and runner.take_turn() > 0
        assert runner.peak_bytes() > model.stat().st_size
    finally:
        runner.close()


def test_a_peer_must_use_the_hosts_vectors():
    narrow = "vpmaddubsw %xmm1,%xmm2,%xmm3\nvfmadd231ps %ymm1,%ymm2,%ymm3"
    assert unused_features(["sse2", "avx2", "fma"], narrow) == ["avx2"]
    wide = narrow.replace("xmm", "ymm")
    assert unused_features(["avx2", "fma"], wide) == []
    assert unused_features(["avx2", "avx512f"], wide) == ["avx512f"]


def test_the_divergence_is_pytorchs():
    exact, other = log_softmax(np.random.default_rng(0).normal(size=(2, 5, 30)))
    expected = torch.nn.functional.kl_div(
        torch.tensor(other), torch.tensor(exact), reduction="batchmean", log_target=True
    )
    assert divergence(exact, other) == pytest.approx(float(expected))


def test_the_report_takes_medians():
    decode = {
        "tokens": 10,
        "seconds": {"logosc": [1, 9, 0.5], "peer": [2.5, 2, 30]},
        "seconds_at_ceiling": [0.9, 7.2, 0.2],
        "ceilings": [{"bytes_per_second": 3e10, "flops_per_second": 2e11}] * 3,
        "peak_bytes": {"logosc": 11e6, "peer": 10e6},
    }
    results = {"threads": 2, "files": {"<Tiny> Q8_0": {"decode": decode}}, "kl": {}}
    assert "| <Tiny> Q8_0 | **2.50x** (10.0 / 4.0; 80%) |" in tables(results)
    assert "1.10x (11 / 10)" in tables(results)
    assert {"<Tiny> Q8_0", "2.50x"} <= set(ElementTree.fromstring(chart(results)).itertext())
