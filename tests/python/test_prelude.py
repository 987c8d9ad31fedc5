"""Every example in the prelude's comments, against the PyTorch expression beside it."""

import math
import re
from pathlib import Path

import logosc
import pytest
import torch

PRELUDE = Path(__file__).parents[2] / "stdlib" / "prelude"
EXAMPLES = [
    match.groups()
    for file in sorted(PRELUDE.glob("*.lg"))
    for match in re.finditer(r"^    # (.+?) => (.+)$", file.read_text(), re.MULTILINE)
]
SHAPES = {
    "X": (5, 7), "Y": (5, 7), "W": (7, 3), "S": (7, 7), "U": (1, 7), "V": (1, 7), "B": (1, 7),
    "C": (5, 1), "T": (3, 5, 7), "Image": (2, 4, 7, 10), "Filters": (5, 4, 3, 3),
    "Taps": (2, 5, 3), "Volume": (2, 2, 3, 4, 5),
}  # fmt: skip


def draw(sort):
    generator = torch.Generator().manual_seed(1)
    tensors = {name: torch.randn(shape, generator=generator) for name, shape in SHAPES.items()}
    for name in ("X", "Y", "U", "T", "Image"):
        if sort == "ties":
            tensors[name] = (2 * tensors[name]).round() / 2 + 0.0
        if sort == "nan":
            tensors[name].view(-1)[3] = math.nan
    tensors["P"] = torch.rand(5, 7, generator=generator) * 2 + 0.25
    tensors["Mask"] = (torch.rand(5, 7, generator=generator) > 0.4).float()
    tensors["Mask"][:, 2] = 0
    tensors["Labels"] = torch.tensor([[3], [7], [1], [3], [2]])
    return tensors


def program_for(sentence, tensors):
    lines = ["## Main"]
    for name, tensor in tensors.items():
        kind = "Real" if tensor.is_floating_point() else "Int"
        lines.append(
            f"Let {name} be a {' by '.join(map(str, tensor.shape))} input tensor of {kind}."
        )
    return "\n".join([*lines, f"Let Result be {sentence}.", "Output Result.", ""])


def check(sentence, expression, sorts, **options):
    used = [name for name in draw("plain") if name == "X" or re.search(rf"\b{name}\b", sentence)]
    program = logosc.compile(
        program_for(sentence, {name: draw("plain")[name] for name in used}), **options
    )
    for sort in sorts:
        tensors = draw(sort)
        scope = {name: x.double() if x.is_floating_point() else x for name, x in tensors.items()}
        expected = eval(
            expression, {"torch": torch, "F": torch.nn.functional, "math": math, **scope}
        )
        found = program(**{name: tensors[name] for name in used})
        torch.testing.assert_close(
            found.double(),
            expected.double(),
            rtol=1e-4,
            atol=2e-5,
            equal_nan=True,
            msg=lambda text, sort=sort: f"{sort}: {text}",
        )


@pytest.mark.parametrize(
    ("sentence", "expression"), EXAMPLES, ids=[sentence for sentence, _ in EXAMPLES]
)
def test_an_example_gives_what_pytorch_does(sentence, expression):
    check(sentence, expression, ["plain", "ties", "nan"])


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("the mean squared error between X and Y", torch.nn.functional.mse_loss),
        ("X and Y side by side", lambda x, y: torch.cat([x, y], 1)),
        ("the stack of X and Y", lambda x, y: torch.stack([x, y])),
        ("the product of (X + Y) along axis 1", lambda x, y: (x + y).prod(0)),
        ("the mean of X where Y > 0", lambda x, y: x[y > 0].mean()),
    ],
)
def test_a_phrase_takes_a_run_time_size(sentence, expected):
    program = logosc.compile(
        "## Main\nLet n be a size up to 9.\n"
        "Let X be a n by 7 input tensor.\nLet Y be a n by 7 input tensor.\n"
        f"Let Result be {sentence}.\nOutput Result.\n"
    )
    tensors = draw("plain")
    for rows in (1, 5):
        x, y = tensors["X"][:rows], tensors["Y"][:rows]
        torch.testing.assert_close(program(X=x, Y=y), expected(x, y))
