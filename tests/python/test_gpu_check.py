"""The parts of `./dev gpu-check` that need neither a card nor the packed binary."""

import json
import os
import shutil
import subprocess
import sys

from gpu_check import DECODE, speed_table


def simulate(root, out, *words):
    command = [sys.executable, root / "bench" / "gpu_check.py", "--simulate", *words]
    done = subprocess.run(command, env=os.environ | {"OUT": str(out)}, capture_output=True)
    assert (out / "gpu-check.json").exists(), done.stderr
    return done.returncode, json.loads((out / "gpu-check.json").read_text())["steps"]


def test_a_step_that_fails_does_not_lose_the_others(root, tmp_path):
    status, steps = simulate(root, tmp_path, "--classes", "no_such_class", "glu_act_mul")
    assert status == 1
    assert [each["status"] for each in steps.values()] == ["failed", "ok", "ok"], steps
    exemplars = steps["exemplars"]["exemplars"]
    assert exemplars.pop("no_such_class")["status"] == "failed"
    assert {each["status"] for each in exemplars.values()} == {"ok"}
    assert steps["logits"]["error"] < 1e-4


def test_steps_with_no_time_are_reported(root, tmp_path):
    status, steps = simulate(root, tmp_path, "--seconds", "0")
    assert status == 1
    assert [each["status"] for each in steps.values()] == ["out of time"] * 3


def test_the_table_holds_what_was_measured():
    speeds = {"status": "ok", "prefill_tokens_per_second": 9000, "decode_tokens_per_second": 500}
    table = speed_table(
        {
            "card": {"status": "ok", "detail": "Some Card"},
            "bandwidth": {"status": "ok", "bytes_per_second": 4e12},
            "logosc": speeds | {"decode": {"weight_bytes": 2e9 * DECODE}},
            "PyTorch compiled": {"status": "out of time"},
        }
    )
    title, _, row, bandwidth = table.splitlines()
    assert title.endswith("Some Card")
    assert row.split() == ["logosc", "9000", "500.0", "25%"]
    assert bandwidth.endswith("4000 GB/s")


def test_a_binary_reads_the_checkout_that_holds_it(root, tmp_path):
    for folder in ("stdlib", "fusion/classes"):
        shutil.copytree(root / folder, tmp_path / folder)
    (tmp_path / "build").mkdir()
    binary = shutil.copy(root / "build" / "logosc", tmp_path / "build")
    printed = subprocess.check_output([binary, "classes", "glu_act_mul", "--json"])
    home = tmp_path if sys.platform == "linux" else root
    assert json.loads(printed)["classes"][0]["file"] == str(home / "fusion/classes/glu_act_mul.lg")
