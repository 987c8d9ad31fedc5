"""Tensor parallelism, with real MPI processes on this machine."""

import json
import os
import re
import signal
import subprocess
from collections import Counter
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pytest
import test_families
import test_gpu_code
import test_models
from gradient_checks import slice_of
from safetensors.numpy import load_file, save_file
from test_gguf import Type, random_matrix, write_gguf
from test_models import TOKENS

checkpoint, family = test_models.checkpoint, test_families.checkpoint
stand_in_card = test_gpu_code.stand_in_card
SIX_KEY_HEADS = "llama_linear_sharded"
WHOLE_MODEL = """# Whole

## Main
    Ignore the weights starting with "transformer.".
    Ignore the settings starting with "".
    Let count be a size up to the setting "block".
    Let Tokens be a count by 1 input tensor of Int.
    Output rows Tokens of the weight "transformer.wte.weight" as "Logits".
"""
BRANCHING_MODEL = """# Branching

## Main
    Ignore the weights starting with "transformer.".
    Ignore the settings starting with "".
    Let count be a size up to the setting "block".
    Let position be an input from 1 to the setting "context".
    Let Tokens be a count by 1 input tensor of Int.
    Let Table be columns 1 through 12 of the weight "transformer.wte.weight".
    Let Cache be a (the setting "context") by 12 state tensor named "cache".
    Set rows from position of Cache to rows Tokens of Table.
    Let is_one be (the setting "count" or 0) is 1.
    Let first be 1 where is_one otherwise {first}.
    Let last be 8 where is_one otherwise 12.
    Let Seen be columns first through last of (the count rows from 1 of Cache).
    Let Head be (columns first through last of Table) split by columns across the ranks.
    Output Seen projected by Head as "Logits".
"""


@pytest.fixture
def mpirun(root):
    """Gives the command line. mpirun stands beside the compiler that built logosc."""
    cache = (root / "build" / "CMakeCache.txt").read_text()
    launcher = Path(re.search(r"CMAKE_CXX_COMPILER:\w+=(.*)", cache)[1]).with_name("mpirun")
    return lambda ranks, *words: list(
        map(str, [launcher, "-n", ranks, root / "build" / "logosc", *words])
    )


def finished(command, **options):
    return subprocess.run(command, capture_output=True, timeout=120, **options)


@pytest.fixture
def assert_as_alone(logosc, mpirun, tmp_path):
    def check(folder, ranks, *options, chunk=4, env=None):
        tokens = ",".join(map(str, TOKENS[: 2 * chunk + 1]))
        words = ["score", folder, "--tokens", tokens, "--chunk", chunk, *options]
        logosc(*words, "--output", tmp_path / "alone", env=env)
        if "--no-fuse" not in options:
            words.append("--require=allreduce_norm")
        done = finished(mpirun(ranks, *words, "--output", tmp_path / "shared"), env=env)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count(b"perplexity") == 1
        alone, shared = (load_file(tmp_path / name)["logits"] for name in ("alone", "shared"))
        np.testing.assert_allclose(shared, alone, rtol=0, atol=1e-4 * np.abs(alone).max())

    return check


@pytest.mark.parametrize(
    ("name", "ranks", "options"),
    slice_of(
        [
            (SIX_KEY_HEADS, 3, []),
            ("llama", 3, []),  # Two key heads, so the middle rank reads both.
            ("llama_biases_f16", 2, ["--no-fuse"]),
            ("qwen3_windows", 2, ["--target=ptx", "--simulate"]),
            ("gpt2", 2, []),  # Three heads.
            ("llama_whole_blocks_tied", 2, ["--weights=q4_0"]),
        ],
        2,
    ),
)
def test_ranks_match_one(checkpoint, assert_as_alone, name, ranks, options):
    assert_as_alone(checkpoint(name), ranks, *options)


@pytest.mark.parametrize(
    ("name", "ranks"), slice_of([(name, n) for name in test_families.CONFIGS for n in (2, 3)], 43)
)
def test_ranks_share_other_families(family, assert_as_alone, name, ranks):
    assert_as_alone(family(name), ranks)


@pytest.fixture
def plan_of(mpirun):
    """The first rank's plan for a decode step."""

    def plan(model, ranks):
        done = finished(mpirun(ranks, "explain", model, "--emit=plan"))
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    return plan


def items_by_type(plan, role):
    items = Counter()
    for rows, columns, kind in re.findall(rf": {role} .*, (\d+) by (\d+) (\w+)", plan):
        items[kind] += int(rows) * int(columns)
    return items


def test_a_rank_holds_half_of_each_weight_in_its_stored_type(plan_of, assert_as_alone, tmp_path):
    rng = np.random.default_rng(0)
    width, inner, vocabulary = 256, 512, 320
    shapes = {"attn_q": (inner, width), "attn_output": (width, inner), "ffn_down": (width, inner)}
    shapes |= dict.fromkeys(["attn_k", "attn_v"], (128, width))
    shapes |= dict.fromkeys(["ffn_gate", "ffn_up"], (inner, width))
    shapes = {f"blk.0.{name}": shape for name, shape in shapes.items()}
    shapes["token_embd"] = (vocabulary, width)  # It is the head too.
    kinds = cycle([Type.Q8_0, Type.Q4_K, Type.Q6_K])
    tensors = {
        f"{name}.weight": (random_matrix(rng, kind, *shape, spread=0.07), kind)
        for (name, shape), kind in zip(shapes.items(), kinds, strict=False)
    }
    for name in ("blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"):
        tensors[f"{name}.weight"] = (np.ones(width, np.float32), Type.F32)
    keys = {"context_length": 64, "embedding_length": width, "feed_forward_length": inner}
    keys |= {"block_count": 1, "attention.head_count": 8, "attention.head_count_kv": 2}
    keys |= {"attention.key_length": 64, "attention.layer_norm_rms_epsilon": 0.01}
    keys = {f"llama.{key}": value for key, value in keys.items()}
    model = write_gguf(tmp_path / "tiny.gguf", "llama", keys, tensors)

    alone, shared = plan_of(model, 1), plan_of(model, 2)
    for role, kind in [*product(["constant"], ["q8_0", "q4_k", "q6_k"]), ("state", "f32")]:
        assert items_by_type(alone, role)[kind] == 2 * items_by_type(shared, role)[kind] > 0
    assert items_by_type(shared, "constant")["f32"] <= items_by_type(alone, "constant")["f32"] + 320
    assert_as_alone(model, 2)


def test_each_block_of_a_layer_takes_one_exchange(plan_of, family):
    """Recurrent heads, gated attention, and routed and shared experts."""
    folder = family("qwen3_next")
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    sums = set(re.findall(r"(%\d+) .*= rank_sum", plan_of(folder, 2)))
    assert len(sums) == 2 * layers + 2  # The embedding and the logits are the other two.


def test_any_program_can_split_its_weights(logosc, mpirun, tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"X": (5, 12), "A": (24, 12), "B": (12, 24)}
    inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    ids = np.array([[1], [24], [8], [9], [17]])
    save_file(inputs | {"Ids": ids}, tmp_path / "inputs.safetensors")
    program = Path(__file__).with_name("split_weights.lg")
    words = ["run", program, "--input", tmp_path / "inputs.safetensors", "--output"]
    logosc(*words, tmp_path / "alone", "--target=reference")
    done = finished(mpirun(3, *words, tmp_path / "shared"))
    assert done.returncode == 0, done.stderr
    alone, shared = (load_file(tmp_path / name) for name in ("alone", "shared"))
    assert alone.keys() == shared.keys()
    for name, value in alone.items():
        np.testing.assert_allclose(
            shared[name], value, rtol=0, atol=1e-5 * np.abs(value).max(), err_msg=name
        )
    np.testing.assert_array_equal(shared["Lookup"], inputs["A"][ids[:, 0] - 1])


def test_ranks_share_a_batch(logosc, mpirun, family):
    words = ["generate", family("qwen3_5_text"), "--prompt=Hello", "--prompt=a", "--max-tokens=6"]
    words += ["--temperature=0", "--json"]
    runs = finished(mpirun(2, *words)), logosc(*words)
    ours, theirs = (json.loads(each.stdout)["continuations"] for each in runs)
    assert [each["tokens"] for each in ours] == [each["tokens"] for each in theirs]


@pytest.mark.parametrize("launch", ["graph", "megakernel"])
def test_ranks_on_cards_exchange_through_nccl(checkpoint, assert_as_alone, stand_in_card, launch):
    words = ["--target=ptx", "--launch", launch]
    assert_as_alone(checkpoint("llama"), 2, *words, chunk=1, env=stand_in_card)


def test_more_ranks_than_cards_are_refused(mpirun, checkpoint, stand_in_card):
    """Even if the launcher does not say which ranks share a machine, as srun does not."""
    command = mpirun(3, "score", checkpoint(SIX_KEY_HEADS), "--tokens=1,2", "--target=ptx")
    command[3:3] = ["env", "-u", "MPI_LOCALRANKID", "-u", "MPI_LOCALNRANKS"]
    assert b"3 ranks and 2 GPUs" in finished(command, env=stand_in_card).stderr


def test_a_task_of_srun_never_runs_alone(logosc, root):
    words = ["run", root / "examples/feed_forward.lg"]
    step = os.environ | {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
    for launcher in ({}, {"PMIX_RANK": "0"}):
        assert "--mpi=pmi2" in logosc(*words, env=step | launcher, status=1).stderr
    logosc(*words, env=os.environ | {"SLURM_NTASKS": "2"})  # A batch script is one process.


@pytest.mark.parametrize(
    ("words", "once"),
    [(["verify"], b"agrees"), (["bench", "--prefill=0", "--decode=2"], b"decode:")],
)
def test_ranks_verify_and_bench_together(mpirun, checkpoint, words, once):
    done = finished(mpirun(2, *words, checkpoint("llama"), "--require=allreduce_norm"))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(once) == 1


def test_ranks_sample_one_text(logosc, mpirun, checkpoint):
    words = [
        "generate",
        checkpoint("llama"),
        "--prompt=Hi",
        "--top-k=9",
        "--max-tokens=8",
        "--json",
    ]
    done = finished(mpirun(2, *words))
    alone = logosc(*words, "--seed", int(re.search(rb"--seed (\d+)", done.stderr)[1]))
    ours, theirs = (json.loads(each.stdout)["continuations"][0] for each in (done, alone))
    assert ours["tokens"] == theirs["tokens"]


def test_a_model_with_no_split_weight_is_refused(mpirun, checkpoint, tmp_path):
    program = tmp_path / "whole.lg"
    program.write_text(WHOLE_MODEL)
    done = finished(mpirun(2, "score", checkpoint("gpt2"), "--program", program, "--tokens=1,2"))
    assert done.returncode != 0
    assert b"does not split" in done.stderr


@pytest.mark.parametrize("first", [1, 5], ids=["more columns", "as many other columns"])
def test_steps_that_split_a_state_differently_are_refused(mpirun, checkpoint, tmp_path, first):
    program = tmp_path / "branching.lg"
    program.write_text(BRANCHING_MODEL.format(first=first))
    words = ["generate", checkpoint("gpt2"), "--program", program, "--prompt=Hello"]
    done = finished(mpirun(2, *words, "--max-tokens=3"))
    assert b"E0505]: two steps split the state cache differently" in done.stderr


@pytest.mark.needs_linux("/proc")
def test_when_a_rank_dies_the_others_stop_with_a_message(mpirun, checkpoint):
    words = ["generate", checkpoint("llama"), "--prompt=a", "--context=1000000"]
    with subprocess.Popen(
        mpirun(2, *words, "--max-tokens=999999"), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as launcher:
        os.read(launcher.stdout.fileno(), 1)
        pid = launcher.pid
        for _ in ("its proxy", "a rank"):
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[-1])
        os.kill(pid, signal.SIGKILL)
        output, _ = launcher.communicate(timeout=60)
    assert launcher.returncode != 0
    assert b"BAD TERMINATION" in output or b"another rank has stopped" in output
