"""`logosc serve`, through the official openai client, against transformers."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import openai
import pytest
import test_embed
import torch
from servers import END, EURO, HUGE, TAGGED, Server, scripted, write_checkpoint
from test_models import expected_logits
from transformers import AutoTokenizer

plain = test_embed.plain

CONTEXT = 512
HELLO = [{"role": "user", "content": "Hello"}]
TYPES = {"a": {"type": "integer"}, "b": {"anyOf": [{"type": "string"}]}}
ADD = {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": TYPES}}
TOOLS = [{"type": "function", "function": ADD}]
ADD_CALL = ["<tool", "_call>\n", '{"name": "add", "argu', 'ments": {"a": 1, "b": "é"}}']
ADD_CALL += ["\n</tool_", "call>"]
NOW_CALL = ["<tool_call>", '{"name": "now"}', "</tool_call>"]
ADDED, NOW = ("add", {"a": 1, "b": "é"}), ("now", {})
TAGGED_CALL = ["<tool_call>", "\n\n", *TAGGED, "</tool_call>"]
UNTAGGED = ("add", {"a": 1, "b": " 2\n", "c": [{"d": None}], "e": True, "f": "not JSON"})
UNCLOSED_CALL = ["<tool_call>", *TAGGED[:2], "</tool_call>"]
HUGE_CALL = ["<tool_call>", HUGE, "</tool_call>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "tiny"
    write_checkpoint(folder, CONTEXT)
    return folder


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def server(pytestconfig, folder):
    with closing(Server(pytestconfig.getoption("logosc"), folder, "--block=64")) as server:
        yield server


@pytest.fixture
def complete(server):
    return lambda prompt, **more: server.client.completions.create(model="m", prompt=prompt, **more)


@pytest.fixture
def chat(server):
    def ask(messages=HELLO, **more):
        return server.client.chat.completions.create(model="m", messages=messages, **more)

    return ask


def greedy(folder, prompt, count, adjust=lambda logits, said: logits):
    said = []
    for _ in range(count):
        said.append(int(adjust(expected_logits(folder, prompt + said)[-1].copy(), said).argmax()))
    return said


def log_probabilities(folder, tokens):
    return torch.tensor(expected_logits(folder, tokens)).double().log_softmax(-1).numpy()


def test_the_model_is_listed_without_its_path(server):
    assert re.fullmatch(r"Serving tiny at http://127\.0\.0\.1:\d+/v1\n", server.greeting)
    assert [(each.id, each.max_model_len) for each in server.client.models.list()] == [
        ("tiny", 512)
    ]
    assert server.client.models.retrieve("tiny").object == "model"
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("other")


def test_prompts_are_texts_or_ids_and_one_or_many(complete, folder, tokenizer):
    texts = ["Why so blue?", "é" * 50]
    ids = [tokenizer.encode(text) for text in texts]
    expected = [tokenizer.decode(greedy(folder, each, 16)) for each in ids]
    for prompt, count in ((texts[0], 1), (ids[0], 1), (texts, 2), (ids, 2)):
        reply = complete(prompt)
        found = [(each.index, each.text, each.finish_reason) for each in reply.choices]
        assert found == [(index, expected[index], "length") for index in range(count)]
        assert reply.usage.prompt_tokens == sum(map(len, ids[:count]))
        assert reply.usage.total_tokens - reply.usage.prompt_tokens == 16 * count
        assert (reply.object, reply.model) == ("text_completion", "tiny")
    assert complete(texts[0], echo=True).choices[0].text == texts[0] + expected[0]
    assert complete(ids[1], echo=True).choices[0].text == texts[1] + expected[1]


def check_chat(reply, folder, tokenizer, messages, **variables):
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **variables)
    prompt = prompt["input_ids"]
    said = greedy(folder, prompt, 6)
    assert reply.usage.prompt_tokens == len(prompt)
    assert reply.choices[0].message.content == tokenizer.decode(said)
    rows = log_probabilities(folder, prompt + said)[len(prompt) - 1 : -1]
    entries = reply.choices[0].logprobs.content
    for entry, token, row in zip(entries, said, rows, strict=True):
        assert entry.logprob == pytest.approx(row[token], abs=1e-4)
        top = [each.logprob for each in entry.top_logprobs]
        assert top == pytest.approx(np.sort(row)[::-1][:3], abs=1e-4)
    spelled = bytes(byte for entry in entries for byte in entry.bytes)
    assert spelled.decode(errors="replace") == tokenizer.decode(said)


SCORED = {"max_completion_tokens": 6, "logprobs": True, "top_logprobs": 3}


def test_a_chat_and_its_log_probabilities_are_transformers(chat, folder, tokenizer):
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo"}]
    given = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    reply = chat(given, **SCORED, extra_body={"chat_template_kwargs": {"opening": "Well,"}})
    meant = [{"role": "system", "content": "Be brief."}, *HELLO]
    check_chat(reply, folder, tokenizer, meant, opening="Well,")
    assert (reply.object, reply.choices[0].message.role) == ("chat.completion", "assistant")


def test_tools_calls_and_results_reach_the_template(chat, folder, tokenizer):
    called = chat(tools=TOOLS, **scripted(tokenizer, *ADD_CALL)).choices[0].message
    result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "3"}
    call = {"function": {"name": "add", "arguments": ADDED[1]}}
    meant = [*HELLO, {"role": "assistant", "content": "", "tool_calls": [call]}, result]
    for message in (called, called.model_dump()):
        reply = chat([*HELLO, message, result], tools=TOOLS, **SCORED)
        check_chat(reply, folder, tokenizer, meant, tools=TOOLS)
    check_chat(chat(tools=TOOLS, tool_choice="none", **SCORED), folder, tokenizer, HELLO)


@pytest.mark.parametrize("more", [0, 1])
def test_a_prompt_is_scored_as_lm_eval_asks(complete, folder, tokenizer, more):
    prompts = [tokenizer.encode(text) for text in ("The sky is blue. " * 9, "The sky", "T")]
    reply = complete(prompts, echo=True, max_tokens=more, logprobs=2, temperature=0, seed=1234)
    for choice, prompt in zip(reply.choices, prompts, strict=True):
        tokens, scores = prompt + greedy(folder, prompt, more), choice.logprobs
        rows = log_probabilities(folder, tokens)[:-1]
        assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
        expected = [row[token] for row, token in zip(rows, tokens[1:], strict=True)]
        assert scores.token_logprobs[1:] == pytest.approx(expected, abs=1e-4)
        best = [max(top.values()) for top in scores.top_logprobs[1:]]
        assert best == pytest.approx(rows.max(-1), abs=1e-4)
        assert "".join(scores.tokens[: len(prompt)]) == tokenizer.decode(prompt)
    assert reply.usage.completion_tokens == 3 * more


def test_offsets_count_characters(complete, tokenizer):
    script = scripted(tokenizer, *EURO, " two", " three")
    choice = complete("é!", echo=True, logprobs=0, stop="thr", **script).choices[0]
    assert choice.text == "é!€ two "
    assert choice.logprobs.text_offset == [0, 0, 1, 2, 2, 2, 3, 7]
    assert choice.logprobs.tokens[:3] == [r"bytes:\xc3", r"bytes:\xa9", "!"]


def test_a_stream_holds_what_the_whole_reply_does(chat, complete):
    options = {"n": 2, "seed": 5, "temperature": 1, "max_tokens": 40}
    streamed = options | {"stream": True, "stream_options": {"include_usage": True}}
    whole, (*chunks, last) = chat(logprobs=True, **options), chat(logprobs=True, **streamed)
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    assert {(each.id, each.object) for each in chunks} == {(last.id, "chat.completion.chunk")}
    for choice in whole.choices:
        own = [each.choices[0] for each in chunks if each.choices[0].index == choice.index]
        assert own[0].delta.role == "assistant"
        assert [each.finish_reason for each in own] == [None] * len(own[1:]) + [
            choice.finish_reason
        ]
        assert "".join(each.delta.content or "" for each in own) == choice.message.content
        tokens = [entry.bytes for each in own for entry in each.logprobs.content]
        assert tokens == [entry.bytes for entry in choice.logprobs.content]

    options = {"echo": True, "logprobs": 1}
    whole = complete("Hé", **options).choices[0]
    own = [each.choices[0] for each in complete("Hé", stream=True, **options)]
    assert "".join(each.text for each in own) == whole.text
    assert [at for each in own for at in each.logprobs.text_offset] == whole.logprobs.text_offset


@pytest.mark.parametrize(
    ("stop", "pieces", "count"),
    [
        (None, ["One", "€", " two", " three"], 6),
        ("o th", ["One", "€", " tw"], 6),
        (["three", "e€ t"], ["On"], 5),
        ("€", ["One"], 4),
        ("One", [], 1),
        (["€ twx", "three!"], ["One", "€ two", " ", "three"], 6),
    ],
)
def test_a_stop_string_is_held_back_across_tokens(complete, tokenizer, stop, pieces, count):
    options = scripted(tokenizer, "One", *EURO, " two", " three") | {"stop": stop}
    whole = complete("a", **options)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == ("".join(pieces), "stop")
    assert whole.usage.completion_tokens == count
    chunks = [each.choices[0] for each in complete("a", stream=True, **options)]
    assert [each.text for each in chunks if each.text] == pieces
    assert chunks[-1].finish_reason == "stop"


def test_a_text_ends_at_the_end_token_or_the_context(complete, chat, tokenizer):
    script = scripted(tokenizer, "One")
    assert chat(**script).choices[0].message.content == "One"
    choice = complete("a", max_tokens=2, extra_body={"ignore_eos": True}, **script).choices[0]
    assert (choice.text, choice.finish_reason) == ("One" + END, "length")
    reply = complete([7] * (CONTEXT - 3), max_tokens=10**6, extra_body={"ignore_eos": True})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (4, "length")


@pytest.mark.parametrize(
    ("pieces", "options", "content", "calls", "reason"),
    [
        (ADD_CALL, {}, None, [ADDED], "tool_calls"),
        (["One", " \n", *ADD_CALL, "\n\n", *NOW_CALL], {}, "One", [ADDED, NOW], "tool_calls"),
        ([*NOW_CALL, *ADD_CALL], {"parallel_tool_calls": False}, None, [NOW], "tool_calls"),
        ([*NOW_CALL, *ADD_CALL], {"max_tokens": 5}, "<tool_call>\n", [NOW], "length"),
        (["One", " \n", "<tool"], {}, "One \n<tool", [], "stop"),
        (["<tool_call>", "{oops", "</tool_call>"], {}, "<tool_call>{oops</tool_call>", [], "stop"),
        (TAGGED_CALL, {}, None, [UNTAGGED], "tool_calls"),
        (UNCLOSED_CALL, {}, "".join(UNCLOSED_CALL), [], "stop"),
        (HUGE_CALL, {}, "".join(HUGE_CALL), [], "stop"),  # A float would round its argument.
        (NOW_CALL, {"tool_choice": "none"}, "".join(NOW_CALL), [], "stop"),
    ],
)
def test_tool_calls(server, chat, tokenizer, pieces, options, content, calls, reason):
    options = options | scripted(tokenizer, *pieces) | {"tools": TOOLS}
    with server.client.chat.completions.stream(model="m", messages=HELLO, **options) as stream:
        joined = stream.until_done().current_completion_snapshot if reason != "length" else None
    for reply in filter(None, (chat(**options), joined)):
        message = reply.choices[0].message
        found = message.tool_calls or []
        assert [
            (each.function.name, json.loads(each.function.arguments)) for each in found
        ] == calls
        assert len({each.id for each in found}) == len(calls)
        assert (message.content, reply.choices[0].finish_reason) == (content, reason)


def test_a_seed_repeats_and_choice_i_has_the_seed_plus_i(logosc, complete, folder):
    def texts(**more):
        return [each.text for each in complete("Hi", temperature=1, top_p=0.9, **more).choices]

    first, second = texts(seed=3, n=2)
    assert [first, second] == texts(seed=3) + texts(seed=4) and first != second
    assert texts() != texts()
    options = ("--prompt=Hi", "--max-tokens=16", "--top-p=0.9", "--seed=3", "--threads=1")
    assert logosc("generate", folder, *options).stdout == first


@pytest.mark.parametrize(("presence", "frequency"), [(-1.5, 0), (0, -0.4), (2, 0.5)])
def test_penalties_and_biases_follow_the_apis_formula(
    complete, folder, tokenizer, presence, frequency
):
    def adjust(logits, said):
        counts = np.bincount(np.array(said, int), minlength=len(logits))
        logits[70] += 4
        return logits - presence * (counts > 0) - frequency * counts

    options = {"presence_penalty": presence, "frequency_penalty": frequency, "logit_bias": {70: 4}}
    expected = greedy(folder, tokenizer.encode("Hi"), 16, adjust)
    assert complete("Hi", **options).choices[0].text == tokenizer.decode(expected)


def test_a_shared_prefix_is_counted_as_cached(complete):
    start = list(range(100, 200))
    first, second = (complete([*start, last], max_tokens=1).usage for last in (1, 2))
    assert first.prompt_tokens_details.cached_tokens == 0
    assert second.prompt_tokens_details.cached_tokens == 100


def test_sixteen_clients_get_the_texts_that_they_get_alone(server, complete):
    def ask(client, hangs_up=False):
        options = {"max_tokens": 30 + 9 * client, "temperature": client % 2, "seed": client}
        prompt = "Shared start. " * (client % 3) + f"Client {client}" * (1 + client)
        if hangs_up:
            options |= {"max_tokens": CONTEXT, "ignore_eos": True, "stream": client % 2 == 0}
            with closing(server.send("/v1/completions", options | {"prompt": prompt})) as sent:
                return options["stream"] and sent.getresponse().readline()
        return "".join(each.choices[0].text for each in complete(prompt, stream=True, **options))

    leaves = [client % 3 == 0 for client in range(16)]
    with ThreadPoolExecutor(16) as clients:
        together = list(clients.map(ask, range(16), leaves))
    server.wait_for_unfinished(0)
    for client in range(16):
        assert leaves[client] or together[client] == ask(client)


@pytest.mark.needs_linux("/proc")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="ASan holds on to freed memory")
def test_memory_is_flat(server):
    """LOGOS_REQUESTS=1000 makes it the long run."""

    def resident_after(count):
        for number in range(count):
            body = {"max_tokens": 4, "logprobs": True, "top_logprobs": 20, "n": 2, "tools": TOOLS}
            body |= {"messages": [{"role": "user", "content": f"{number} " * 20}]}
            # The padding makes a request that is never freed plain to see.
            body |= {"stream": number % 2 == 0, "chat_template_kwargs": {"unused": "x" * 50_000}}
            with closing(server.send("/v1/chat/completions", body)) as connection:
                assert number % 5 == 0 or b"logprob" in connection.getresponse().read()
        server.wait_for_unfinished(0)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1])

    before = resident_after(50)
    growth = resident_after(int(os.environ.get("LOGOS_REQUESTS", 150))) - before
    assert growth < 3000, f"{growth} kB more than {before} kB"


def test_embeddings_are_transformers(pytestconfig, plain):
    lines = [f"the sky is {'blue ' * (number % 5)}{number}" for number in range(70)] + ["日本語 😀"]
    expected = test_embed.expected(plain, lines)
    tokenizer = test_embed.Tokenizer.from_file(str(plain[0] / "tokenizer.json"))
    ids = [tokenizer.encode(line).ids for line in lines]
    with closing(Server(pytestconfig.getoption("logosc"), plain[0], "--name=bert")) as server:
        embed = server.client.embeddings.create
        for given, options in ((lines, {}), (lines, {"encoding_format": "float"}), (ids, {})):
            reply = embed(model="m", input=given, dimensions=16, **options)
            assert [each.index for each in reply.data] == list(range(71))
            test_embed.check(torch.tensor([each.embedding for each in reply.data]), expected)
            assert (reply.model, reply.usage.prompt_tokens) == ("bert", sum(map(len, ids)))
        alone = embed(model="m", input=lines[3]).data[0].embedding
        test_embed.check(torch.tensor(alone), expected[3])

        for wrong in ({"input": "sky " * 40}, {"input": [10**6]}, {"input": []}, {"dimensions": 8}):
            status, reply = server.ask("/v1/embeddings", {"input": "a"} | wrong)
            assert (status, [reply["error"]["param"]]) == (400, list(wrong))
        with pytest.raises(openai.BadRequestError, match="encoder"):
            server.client.completions.create(model="m", prompt="a")
