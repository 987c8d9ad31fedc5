"""Every argument of the Python package, given every kind of wrong value."""

import warnings
from fractions import Fraction
from pathlib import Path

import logosc
import numpy as np
import pytest
import test_generate
import test_models
import torch

checkpoint, llama_copy = test_models.checkpoint, test_models.llama_copy
chatty = test_generate.chatty

PROGRAM = """
## Main
Let place be an input from 1 to 3.
Let X be a 1 by 2 input tensor of Real.
Let Rate be a Real input.
Output X * Rate * (the setting "gain" or 1.0) as "Y".
"""
X = np.ones((1, 2), np.float32)
QUICK = {"target": "reference"}

# No text here has a slash, which would make it the name of a model to download.
VALUES = [
    *(None, True, np.True_, 0, -1, 2, 2**31, 2**63, 2**64, -(2**70), 10**5000),
    *(1.5, float("nan"), float("inf"), Fraction(1, 2), 1j, np.float32(0.5), np.uint64(2)),
    *("", "2", np.str_("2"), "a\0b", "\ud800", "\udcff\n", b"2", bytearray(b"2")),
    *(Path("absent"), Path("\udcff"), object(), print, np.ndarray, {2}, range(2)),
    *([], [None], [2], [-1], [2**64], ["\ud800"], [[1], [1, 2]], [10**5000], ("a\0",)),
    *({}, {2: 2}, {"\ud800": X}, [{}], [{"role": "user", "content": "Hi"}, 2]),
    *(np.array(2), np.array([2, 3]), np.ones((1,) * 9 + (2,), np.float32), np.array(["2"])),
    *(torch.tensor(2), torch.tensor([1.5, 2]), torch.tensor(2, device="meta")),
    [torch.ones(2, requires_grad=True)],
]


def assert_clear(calls):
    """Each call takes a value, raises the compiler's error, or names the argument at fault."""
    unclear = []
    for name, call in calls:
        for index, value in enumerate(VALUES):
            try:
                with warnings.catch_warnings(action="ignore"):
                    call(value)
            except logosc.Error:
                pass
            except Exception as error:
                is_clear = type(error) in (TypeError, ValueError) and name in str(error)
                if not is_clear or "incompatible" in str(error):
                    unclear.append(f"{name}, value {index}: {error!r}")
    assert unclear == []


def keywords(function, names):
    return [(name, lambda value, name=name: function(**{name: value})) for name in names]


def run(source=PROGRAM, inputs=None, settings=None, **options):
    inputs = {"X": X, "Rate": 1} if inputs is None else inputs
    return logosc.run(source, inputs, settings=settings or {"place": 1}, **QUICK | options)


def compiled(source=PROGRAM, **options):
    return logosc.compile(source, **QUICK | options)


def test_compile_and_run():
    assert_clear(
        [
            *keywords(compiled, ["source", "weights", *logosc.Options.__annotations__]),
            *keywords(run, ["source", "inputs", "show", "threads"]),
            ("X", lambda value: compiled(weights={"X": value})),
            ("X", lambda value: run(inputs={"X": value, "Rate": 1})),
            ("gain", lambda value: compiled(settings={"gain": value})),
        ]
    )


def test_a_program():
    program = compiled()
    for method in (program, program.results):

        def call(method=method, **given):
            return method(**{"X": X, "Rate": 1, "place": 1} | given)

        assert_clear(keywords(call, ["X", "Rate", "place"]))
    assert_clear(keywords(program.explain, ["json"]))


def test_making_a_model(chatty):
    def model(model=chatty, **options):
        return logosc.Model(model, **QUICK | options)

    names = ["model", "program", "context", "block", "ignore_generation_config", "settings"]
    assert_clear(keywords(model, names))
    assert_clear([("chat_format", lambda value: model(chat_format=value).chat())])


def test_a_models_methods(chatty):
    model = logosc.Model(chatty, chat_format="chatml", context=64, **QUICK)

    def first_piece(prompt="Hi", **sampling):
        return next(model.stream(prompt, **sampling), None)

    def chat(text="Hi", **options):
        return model.chat(**{"max_tokens": 1} | options).send(text)

    def second_turn(text):
        talk = model.chat(max_tokens=0)
        talk.send("Hi")
        talk.stream(text)

    assert_clear(
        [
            *keywords(first_piece, ["prompt", *logosc.Sampling.__annotations__]),
            *keywords(chat, ["text", "system", "seed"]),
            *keywords(second_turn, ["text"]),
            *keywords(model.encode, ["text"]),
            *keywords(model.decode, ["tokens"]),
            *keywords(model.logits, ["text"]),
            *keywords(model.explain, ["json", "many_rows"]),
            ("prompt", lambda value: model.generate(value, max_tokens=1)),
            ("role", lambda value: first_piece([{"role": value, "content": "Hi"}])),
            ("content", lambda value: first_piece([{"role": "user", "content": value}])),
        ]
    )


def test_a_value_is_not_taken_for_what_it_only_resembles(llama_copy):
    model = logosc.Model(llama_copy, **QUICK)
    for call, words in [
        (lambda: model.generate(b"Hi"), "prompt must be a str, token ids or a list of messages"),
        (lambda: model.generate("Hi", top_k=True), "top_k must be one whole number, not True"),
        (lambda: compiled(fuse="no"), "fuse must be True or False, not 'no'"),
        (lambda: compiled(settings={"gain": None}), "must be a bool, a number or a str, not None"),
    ]:
        with pytest.raises(TypeError, match=words):
            call()


def test_numpys_scalars_serve_as_pythons():
    program = compiled(fuse=np.False_, threads=np.uint8(1), settings={"gain": np.float32(0.5)})
    assert program(X, np.float16(4), place=np.int8(1)).tolist() == [[2, 2]]
    assert "kernels" in compiled(target="cpu").explain(json=np.True_)
