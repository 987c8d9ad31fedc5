"""Stop strings, prompts from files and pipes, and batches, on the command line and in Python."""

import json

import logosc as package
import pytest
import test_generate
import test_models
from test_generate import PROMPTS
from test_models import byte_tokenizer, expected_tokens

checkpoint, llama_copy = test_models.checkpoint, test_models.llama_copy
chatty = test_generate.chatty


@pytest.fixture(scope="module")
def model(checkpoint):
    return package.Model(checkpoint("llama"), parallel=2, threads=1)


@pytest.fixture
def continuations(logosc, checkpoint):
    def run(*words, **options):
        words = ("generate", checkpoint("llama"), "--max-tokens=12", "--json", *words)
        return json.loads(logosc(*words, **options).stdout)["continuations"]

    return run


def greedy_text(checkpoint, prompt):
    return byte_tokenizer().decode(expected_tokens(checkpoint("llama"), prompt, 12))


def test_a_text_ends_before_its_stop_string(checkpoint, continuations, model):
    whole = [greedy_text(checkpoint, prompt) for prompt in PROMPTS]
    stop = whole[0][4:7]  # Three tokens or more.
    expected = [text.partition(stop)[0] for text in whole]
    assert expected[0] != whole[0] and expected[1:] == whole[1:]

    stops = ["--stop", stop, "--stop", whole[1][-2:] + "[never, said]"]
    [alone] = continuations("--prompt", PROMPTS[0], *stops)
    together = continuations(*(f"--prompt={prompt}" for prompt in PROMPTS), *stops)
    assert [each["text"] for each in together] == expected
    assert [each["stop"] for each in together] == ["stop_string", "max_tokens", "max_tokens"]
    assert all(alone[key] == together[0][key] for key in ("text", "tokens", "stop"))

    reply = model.stream(PROMPTS[0], max_tokens=12, stop=stop)
    assert ("".join(reply), reply.stop) == (expected[0], "stop_string")
    assert reply.tokens == alone["tokens"]
    assert model.generate(PROMPTS, max_tokens=12, stop=stops[1::2]) == expected


def test_a_conversation_forgets_a_stop_string(logosc, chatty):
    model = package.Model(chatty, chat_format="chatml", context=128, threads=1)
    whole = model.chat(max_tokens=8).send("Hi")
    options = {"max_tokens": 8, "stop": whole[3:5]}
    chat = model.chat(**options)
    first, second = chat.send("Hi"), chat.send("And?")
    assert first == whole.partition(options["stop"])[0]
    turns = zip(("user", "assistant", "user"), ("Hi", first, "And?"), strict=True)
    messages = [{"role": role, "content": text} for role, text in turns]
    assert second == model.generate(messages, **options)
    words = ["--chat", "--chat-format=chatml", "--context=128", "--max-tokens=8"]
    done = logosc("generate", chatty, *words, "--stop", options["stop"], input=b"Hi\nAnd?\n")
    assert done.stdout == f"{first}\n{second}\n"


def test_a_prompt_comes_from_a_file_or_a_pipe(checkpoint, continuations, tmp_path):
    text = "Why\r\nso é?\n"
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbf" + text.encode())
    words = ["--prompt-file", tmp_path / "prompt.txt", "--prompt=-", "--prompt-file", "-"]
    found = continuations(*words, input=b"Hello") + continuations(input=text.encode("utf-8-sig"))
    expected = [greedy_text(checkpoint, prompt) for prompt in (text, "-", "Hello", text)]
    assert [each["text"] for each in found] == expected


def test_wrong_prompts_and_stop_strings_are_refused(logosc, checkpoint, model, tmp_path):
    for words, piped, status, said in [
        ([], b"", 2, "needs --prompt"),
        ([], "Hi".encode("utf-16"), 1, "standard input: is not UTF-8"),
        ([], b"a" * (2**26 + 1), 1, "more than 67108864 bytes"),
        (["--prompt-file=-", "--prompt-file=-"], b"a", 2, "only one prompt"),
        (["--prompt-file", tmp_path / "none.txt"], b"", 1, "none.txt: cannot be read"),
        (["--prompt-file", tmp_path], b"", 1, "cannot be read"),
        (["--prompt=a", "--stop", ""], b"", 2, "cannot be empty"),
    ]:
        done = logosc("generate", checkpoint("llama"), *words, input=piped, status=status)
        assert said in done.stderr
    with pytest.raises(ValueError, match="a stop string cannot be empty"):
        model.generate("a", stop=[""])


def test_a_list_of_prompts_gives_what_each_gets_alone(continuations, model):
    options = {"max_tokens": 12, "top_k": 40, "repetition_penalty": 1.5}
    alone = [model.generate(text, seed=7 + n, **options) for n, text in enumerate(PROMPTS)]
    paused = model.stream(PROMPTS[0], seed=7, **options)
    next(paused)
    with pytest.raises(package.Error, match="do not fit"):
        model.generate(["a", "b" * 65])
    mixed = [PROMPTS[0], model.encode(PROMPTS[1]), PROMPTS[2]]
    assert model.generate(mixed, seed=7, **options) == alone
    assert model.generate(PROMPTS[:1], seed=7, **options) == alone[:1]
    list(paused)
    assert paused.text == alone[0]

    words = [f"--prompt={prompt}" for prompt in PROMPTS]
    found = continuations(*words, "--top-k=40", "--repetition-penalty=1.5", "--seed=7")
    assert [each["text"] for each in found] == alone
    with pytest.warns(UserWarning, match="context of 64 tokens is full"):
        model.generate(["a" * 60, "b"], max_tokens=12)
