"""`tune`, its file and `--schedule`. Which schedule wins is in tests/driver/tuning_test.cpp."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import test_book
import test_gpu_code
from safetensors.numpy import load_file

model = test_book.model
stand_in_card = test_gpu_code.stand_in_card

PROGRAM = """## Main
Let X be a 20 by 16 tensor.
Let W be a 16 by 40 tensor.
Let Y be silu of (X matmul W).
"""
KERNEL = "matmul_silu_0"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """It is tuned into a cache of its own, so that no other test sees the results."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "layer.lg").write_text(PROGRAM)
    return tmp_path / "layer.lg"


def launches(logosc, *words, **options):
    done = logosc("explain", *words, "--json", **options)
    return json.loads(done.stdout)["kernels"], done.stderr


def origin_and_rows(logosc, *words, **options):
    (kernel,), notes = launches(logosc, *words, **options)
    return kernel["schedule"]["origin"], kernel["schedule"]["tasks"][0]["rows"], notes


def keep(logosc, program, sizes, *words, **options):
    """Has `tune` start a file, and then says what it found, since real times could say anything."""
    done = logosc("tune", program, "--budget", 0.001, *words, **options)
    (file,) = (program.parent / "cache").glob("logosc/tuning/*/*.txt")
    assert str(file) in done.stderr
    (kernel,), _ = launches(logosc, program, "--no-tuning", *words, **options)
    heading = file.read_text().splitlines()[:3]
    file.write_text("\n".join([*heading, f"{kernel['id']} {sizes} {KERNEL}\n"]))
    return file


def test_a_search_keeps_its_verdict(logosc, program):
    assert re.search(rf"{KERNEL} +100.0% +[1-9]", logosc("tune", program, "--threads=1").stdout)
    (file,) = (program.parent / "cache").glob("logosc/tuning/cpu/*.txt")
    (kernel,), notes = launches(logosc, program, "--threads=1")
    task = kernel["schedule"]["tasks"][0]
    entry = "{id} rows:{rows},cols:{cols},tiles:{tiles} {name}".format(**kernel, **task)
    assert file.read_text().splitlines()[3:] == [entry]
    assert notes == ""


def test_later_commands_use_what_was_kept(logosc, program, tmp_path):
    keep(logosc, program, "rows:5,cols:40,tiles:1", "--threads=1")
    assert origin_and_rows(logosc, program, "--threads=1") == ("tuned", 5, "")
    text = logosc("explain", program, "--threads=1").stdout
    assert "schedule: rows:5,cols:40,tiles:1 (tuned)" in text
    logosc("verify", program, "--threads=1")
    assert origin_and_rows(logosc, program, "--threads=1", "--no-tuning") == ("default", 20, "")
    assert origin_and_rows(logosc, program, "--threads=2") == ("default", 20, "")
    given = f"--schedule={KERNEL}=rows:7"
    assert origin_and_rows(logosc, program, "--threads=1", given) == ("given", 7, "")

    plans = []
    for words in ([], [f"--schedule={KERNEL}=rows:5,cols:40,tiles:1"], ["--no-tuning"]):
        logosc("build", program, "--threads=1", "-o", tmp_path / "bundle", *words)
        plans.append(json.loads((tmp_path / "bundle/plan.json").read_text())["launches"])
    assert plans[0] == plans[1] != plans[2]


def test_python_reads_the_commands_file(logosc, program, root):
    keep(logosc, program, "rows:21,cols:40,tiles:1", "--threads=1")
    script = f"""import logosc, numpy as np, warnings
warnings.simplefilter("error")
for tuning in False, True:
    print(tuning, flush=True)
    layer = logosc.compile({program.read_text()!r}, threads=1, tuning=tuning)
    layer(X=np.ones((20, 16), "f"), W=np.ones((16, 40), "f"))
"""
    environment = os.environ | {"PYTHONPATH": str(root / "build" / "python")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.split() == [b"False", b"True"]
    assert b"CompileWarning: the tuned schedule of matmul_silu_0 is ignored" in done.stderr


def test_bad_entries_are_ignored_with_a_note(logosc, program):
    file = keep(logosc, program, "rows:5,cols:40,tiles:1")
    good = file.read_text()
    for old, new, note in [
        ("rows:5", "rows:21", "the tile is larger than the task"),
        ("rows:5", "rows:0", "a size is below 1"),
        ("rows:5", "rows:99999999999999999999", "1 damaged line"),
        ("tiles:1", "tiles:1;rows:1,cols:1,tiles:1", "another number of tasks"),
        ("tuning 1", "tuning 2", "another format"),
    ]:
        file.write_text(good.replace(old, new))
        origin, rows, notes = origin_and_rows(logosc, program)
        assert (origin, rows) == ("default", 20)
        assert notes.count("note:") == 1 and note in notes
    file.write_text(good)
    file.rename(file.with_stem(file.stem + "0"))
    origin, _, notes = origin_and_rows(logosc, program)
    assert origin == "default" and "another build" in notes


@pytest.mark.parametrize(
    ("schedule", "status", "reason"),
    [
        (f"{KERNEL}=rows:21", 1, "the tile is larger than the task"),
        (f"{KERNEL}=depth:4", 1, "its operands fix the depth"),
        (f"{KERNEL}.2=rows:4", 1, "its last task is number 1"),
        (f"{KERNEL}=rose:4", 2, "expected rows:N"),
        (f"{KERNEL}=rows:-4", 2, "rows must be a whole number"),
        (KERNEL, 2, "expected --schedule KERNEL=SIZES"),
        ("matmul=rows:4", 2, f"there is no kernel 'matmul'; the kernels are {KERNEL}"),
    ],
)
def test_a_wrong_schedule_is_refused(logosc, program, schedule, status, reason):
    assert reason in logosc("explain", program, "--schedule", schedule, status=status).stderr


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--target=reference"], "no kernels"),
        (["--target=ptx", "--simulate"], "a simulator's times"),
        (["--target=spyre"], "no driver"),
    ],
)
def test_tune_needs_a_device(logosc, program, words, reason):
    assert reason in logosc("tune", program, *words, status=1).stderr
    assert not (program.parent / "cache/logosc/tuning").exists()


def test_a_gpu_has_a_file_of_its_own(logosc, program, stand_in_card):
    card = os.environ | {"LD_LIBRARY_PATH": stand_in_card["LD_LIBRARY_PATH"]}
    (kernel,), _ = launches(logosc, program, "--target=ptx")
    sizes = "rows:10,cols:{cols},depth:{depth},tiles:1".format(**kernel["schedule"]["tasks"][0])
    file = keep(logosc, program, sizes.replace("depth:0,", ""), "--target=ptx", env=card)
    assert "device Stand-in GPU (sm_90a)" in file.read_text()
    assert origin_and_rows(logosc, program, "--target=ptx", env=card) == ("tuned", 10, "")
    assert origin_and_rows(logosc, program, "--target=ptx", "--simulate", env=card)[0] == "default"
    logosc("verify", program, "--target=ptx", env=card)


def test_a_model_is_tuned_for_prompts_and_tokens(logosc, program, model, tmp_path):
    table = logosc("tune", model, "--budget", 0.001).stdout
    assert {"token", "prompt", "greedy token"} == set(re.findall(r"_\d+ \((.*?)\)", table))

    # An id names a kernel of one step, where a name may stand for another in each.
    kernels, _ = launches(logosc, model, "--many-rows")
    given = f"--schedule={kernels[1]['id']}=rows:3"
    changed, _ = launches(logosc, model, "--many-rows", given)
    assert [each["name"] for each in changed] == [each["name"] for each in kernels]
    assert [each["schedule"]["origin"] for each in changed[:3]] == ["default", "given", "default"]
    logits = []
    for words in ([], [given]):
        logosc("score", model, "--tokens=1,2,3,4,5,6,7", "-o", tmp_path / "out.safetensors", *words)
        logits.append(load_file(tmp_path / "out.safetensors")["logits"])
    np.testing.assert_allclose(*logits, atol=1e-4)
