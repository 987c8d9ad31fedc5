"""The Python package's models, against transformers and the command line; and its manual."""

import json
import re
import signal

import logosc as package
import numpy as np
import pytest
import test_generate
import test_models
import torch
import transformers
from test_models import TOKENS, byte_tokenizer, change_json, expected_logits, expected_tokens

checkpoint, llama_copy = test_models.checkpoint, test_models.llama_copy
chatty = test_generate.chatty


@pytest.fixture(scope="module")
def model(checkpoint):
    return package.Model(checkpoint("llama"), block=4)


def finished(reply):
    assert "".join(reply) == reply.text
    return reply


def test_logits_and_greedy_text_match_transformers(model, checkpoint):
    folder = checkpoint("llama")
    np.testing.assert_allclose(model.logits(TOKENS), expected_logits(folder, TOKENS), atol=2e-4)
    assert isinstance(model.logits(torch.tensor([5, 6])), torch.Tensor)
    tokens = expected_tokens(folder, "Why so blue?", 9)
    reply = finished(model.stream("Why so blue?", max_tokens=9))
    assert (reply.tokens, reply.stop) == (tokens, "max_tokens")
    prompt = np.array(model.encode("Why so blue?"))
    assert model.generate(prompt, max_tokens=9) == byte_tokenizer().decode(tokens)


def test_a_seed_draws_as_on_the_command_line(logosc, model, checkpoint):
    flags = ["--top-p=0.9", "--repetition-penalty=1.3", "--seed=5", "--max-tokens=9", "--json"]
    done = logosc("generate", checkpoint("llama"), "--prompt=Hello", *flags)
    sampling = {"top_p": 0.9, "repetition_penalty": 1.3, "max_tokens": 9}
    other, same = (
        finished(model.stream("Hello", **sampling, seed=n)).tokens for n in np.array([4, 5])
    )
    assert other != same == json.loads(done.stdout)["continuations"][0]["tokens"]


def test_replies_may_take_turns(model, checkpoint):
    replies = {prompt: model.stream(prompt, max_tokens=6) for prompt in ("Hi", "Hi there")}
    while [reply for reply in replies.values() if next(reply, None)]:
        pass
    for prompt, reply in replies.items():
        assert reply.tokens == expected_tokens(checkpoint("llama"), prompt, 6)


def test_where_a_text_stops(llama_copy):
    tokens = expected_tokens(llama_copy, "Hi", 3)
    change_json(llama_copy / "generation_config.json", eos_token_id=tokens[2])
    short = package.Model(llama_copy, context=8)
    reply = finished(short.stream("Hi"))
    assert (reply.tokens, reply.stop) == (tokens[:2], "end_token")
    with pytest.warns(UserWarning, match="context of 8 tokens is full"):
        short.generate("12345678")
    for prompt, words in [("123456789", "9 tokens do not fit"), ("", "empty"), ([259], "no token")]:
        with pytest.raises(package.Error, match=words):
            short.generate(prompt)
    with pytest.raises(TypeError, match="a token must be one whole number"):
        short.logits(torch.tensor([[5, 6]]))
    with pytest.raises(ValueError, match="temperature"):
        short.generate("Hi", temperature=float("nan"))


def test_a_chat_remembers_its_turns(chatty):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(chatty / "tokenizer.json"))
    peer = transformers.AutoModelForCausalLM.from_pretrained(chatty)
    model = package.Model(chatty, chat_format="chatml", context=80)
    chat, history, replies = model.chat(max_tokens=4), [], []
    for turn in ("Hi", "And?"):
        text = f"<|im_start|>user\n{turn}<|im_end|>\n<|im_start|>assistant\n"
        history += tokenizer.encode(("<|im_end|>\n" if history else "") + text)
        history = peer.generate(torch.tensor([history]), max_new_tokens=4)[0].tolist()
        replies.append(chat.send(turn))
        assert replies[-1] == tokenizer.decode(history[-4:])
    assert model.generate([{"role": "user", "content": "Hi"}], max_tokens=4) == replies[0]
    with pytest.raises(package.Error, match="do not fit a context of 80"):
        chat.send("This turn is too long for what is left")


def test_ctrl_c_leaves_the_model_usable(checkpoint):
    model = package.Model(checkpoint("llama"), context=200_000)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            model.generate([7] * 199_000)
    finally:
        signal.signal(signal.SIGALRM, before)
    reply = finished(model.stream("Hi", max_tokens=4))
    assert reply.tokens == expected_tokens(checkpoint("llama"), "Hi", 4)


def test_the_manuals_examples_run(root, chatty):
    template = (root / "stdlib" / "chat" / "chatml.jinja").read_text()
    (chatty / "chat_template.jinja").write_text(template)
    change_json(chatty / "config.json", max_position_embeddings=200)
    page = (root / "docs" / "python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 5
    code = "\n".join(examples).replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(chatty))
    exec(compile(code, "python.md", "exec"), {})
