"""`logosc phrases`, and the values of the examples that it and docs/from-numpy.md give."""

import json
import re
from pathlib import Path

import pytest
from test_prelude import EXAMPLES, check, draw

DOCS = Path(__file__).parents[2] / "docs"
NUMPY_ROWS = re.findall(
    r"^\| .+ \| `(.+)` \| `(.+)` \|$", (DOCS / "from-numpy.md").read_text(), re.MULTILINE
)


def found(logosc, *words):
    return json.loads(logosc("phrases", *words, "--json").stdout)["phrases"]


def test_the_built_in_examples_give_what_pytorch_does(logosc):
    examples = [
        (each["text"], each["pytorch"]) for phrase in found(logosc) for each in phrase["examples"]
    ]
    assert set(EXAMPLES) <= set(examples)
    built_in = [example for example in examples if example[1] and example not in EXAMPLES]
    assert built_in
    wrong = []
    for text, expression in built_in:
        # A sentence's value is what it leaves in X.
        sentence = "X.\n" + re.sub(r"\bX\b", "Result", text[:-1]) if text.endswith(".") else text
        try:
            check(sentence, expression, ["plain", "ties", "nan"])
        except Exception as error:
            wrong.append(f"{text} => {expression}\n{error}")
    assert not wrong, "\n\n".join(wrong)


@pytest.mark.parametrize(("expression", "sentence"), NUMPY_ROWS, ids=[row[1] for row in NUMPY_ROWS])
def test_a_row_gives_what_numpy_does(expression, sentence):
    if not expression.startswith("F."):
        arrays = re.sub(r"\b(?!True)[A-Z]\w*", r"\g<0>.numpy()", expression).replace(
            "np.", "__import__('numpy')."
        )
        expression = f"torch.tensor({arrays}.copy())"
    check(sentence, expression, ["plain", "ties"])


def test_the_page_declares_the_tensors_of_the_examples():
    declared = re.findall(
        r"^Let (\w+) be a (.+) input tensor", (DOCS / "phrases.md").read_text(), re.MULTILINE
    )
    assert dict(declared) == {
        name: " by ".join(map(str, x.shape)) for name, x in draw("plain").items()
    }


@pytest.mark.parametrize(
    ("word", "example"),
    [
        ("cumsum", "the running total of U"),
        ("np.linalg.inv", "the inverse of S"),
        ("average", "the mean of X"),
        ("Means", "the mean of X"),
        ("F.gelu", "exact"),
        ("torch.cat()", "the concatenation of"),
        ("standard deviation", "standard deviation of T"),
        ("F.log_softmax", "log softmax"),
        ("@", "X matmul W"),
        ("slice", "X[:, 2:4]"),
        ("SwiGLU", "swiglu of"),
        ("all-reduce", "summed across the ranks"),
        ("-", "X - C"),
    ],
)
def test_a_word_finds_its_phrase_first(logosc, word, example):
    assert any(example in each["text"] for each in found(logosc, word)[0]["examples"])


def test_a_word_prints_wordings_and_examples(logosc):
    assert logosc("phrases", "softplus").stdout.startswith(
        "softplus of X\nsoftplus(X)\n    ln(1 + exp X).\n"
        "    example: softplus of X\n    PyTorch: F.softplus(X)\n"
    )
    assert "\nAlso:\n" in logosc("phrases", "mean").stdout


def test_no_word_lists_each_public_phrase_on_a_line(logosc):
    phrases = found(logosc)
    lines = logosc("phrases").stdout.splitlines()
    assert len([line for line in lines if line.startswith("  ")]) == len(phrases)
    assert [line for line in lines if line[:1].isalpha()] == list(
        dict.fromkeys(each["subject"] for each in phrases)
    )
    assert not [each["form"] for each in phrases if re.search(r"_\w+\(", each["form"])]


@pytest.mark.parametrize(
    ("word", "advice"),
    [("determinent", "`determinant`?"), ("np.cumsun", "`cumsum`?")]
    + [(word, "lists them all") for word in ("xylophone", " ", "é.", "x " * 5000)],
    ids=lambda value: value[:12],
)
def test_a_word_that_no_phrase_has(logosc, word, advice):
    done = logosc("phrases", word, status=1)
    assert "no phrase has the word" in done.stderr and advice in done.stderr and done.stdout == ""
