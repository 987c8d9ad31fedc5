"""One query over a long cache, where a CPU task takes every group for its share of the keys."""

import pytest


@pytest.mark.parametrize(
    ("heads", "groups", "width", "last", "cache"),
    [
        (6, 2, 10, 1033, "f16"),
        (16, 8, 128, 1499, "f16"),
        (9, 3, 64, 1, "bf16"),
        (4, 2, 32, 700, "int8"),
    ],
)
def test_every_group_in_one_task(logosc, tmp_path, heads, groups, width, last, cache):
    program = tmp_path / "attention.lg"
    program.write_text(
        f"""## Main
Let Q be a 1 by {heads * width} input tensor of Real.
Let K be a random 1500 by {groups * width} tensor with seed 1.
Let V be a random 1500 by {groups * width} tensor with seed 2.
Let Keys be K rounded to {cache}.
Let Values be V rounded to {cache}.
Let A be attention of Q over Keys and Values with {heads} heads {groups} groups up to {last}.
"""
    )
    assert f"{heads} to a task" in logosc("run", program, "--threads", 2, "--emit", "plan").stdout
    logosc("verify", program, "--threads", 2)
