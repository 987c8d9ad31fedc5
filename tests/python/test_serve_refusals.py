"""What `logosc serve` refuses: parameters, sizes, callers, and more work than it can hold."""

import json
import os
import shutil
import signal
import socket
from contextlib import ExitStack, closing

import openai
import pytest
import test_serve
from servers import Server
from test_models import change_json
from test_serve import CONTEXT, HELLO, TOOLS

folder, server, plain = test_serve.folder, test_serve.server, test_serve.plain

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
LEAST = {CHAT: {"messages": HELLO, "max_tokens": 1}, COMPLETIONS: {"prompt": "a", "max_tokens": 1}}
BAD_CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "[1]"}}]}
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
STRICT = {"type": "function", "function": {"name": "f", "strict": True}}

# Each is a change to the least request, and the parameter that the error names if not its key.
WRONG = {
    CHAT: [
        ({"response_format": {"type": "json_object"}},),
        ({"tool_choice": "required"},),
        ({"tool_choice": {"type": "function", "function": {"name": "add"}}},),
        ({"tools": [STRICT]}, "tools[0].function.strict"),
        ({"store": True},),
        ({"top_logprobs": 2},),
        ({"max_completion_tokens": 2}, "max_tokens"),
        ({"chat_template_kwargs": {"messages": []}},),
        ({"chat_template_kwargs": {"opening": 2**64}},),
        ({"tools": [{"function": {"name": "f", "parameters": {"minimum": -(2**63) - 1}}}]},),
        ({"messages": []},),
        ({"messages": None},),
        ({"messages": [IMAGE]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [BAD_CALL]}, "messages[0].tool_calls[0].function.arguments"),
        ({"messages": [{"role": "user", "content": "refuse"}]},),
        ({"messages": [{"role": "user", "content": "a" * CONTEXT}]},),
    ],
    COMPLETIONS: [
        ({"mirostat": 2},),
        ({"best_of": 2},),
        ({"suffix": "end"},),
        ({"temperature": -1},),
        ({"temperature": "hot"},),
        ({"top_p": 1.5},),
        ({"n": 0},),
        ({"n": 100, "prompt": ["a"] * 3},),
        ({"max_tokens": 1.5},),
        ({"seed": 2**63},),
        ({"logprobs": 21},),
        ({"logprobs": 20, "n": 100, "prompt": ["a"] * 2, "max_tokens": CONTEXT},),
        ({"stream": "yes"},),
        ({"stream_options": {"more": 1}}, "stream_options.more"),
        ({"stop": ""},),
        ({"stop": ["a"] * 65},),
        ({"stop": "a" * 1025},),
        ({"logit_bias": {"1x": 1}},),
        ({"logit_bias": {"1": 101}},),
        ({"logit_bias": {"9999": 1}},),
        ({"prompt": ""},),
        ({"prompt": []},),
        ({"prompt": [-1]},),
        ({"prompt": [9999], "stream": True},),
        ({"prompt": [1] * (CONTEXT + 1)},),
        ({"prompt": "a" * 1_000_000},),
    ],
}


@pytest.mark.parametrize("path", WRONG)
def test_a_wrong_parameter_is_named(server, folder, path):
    for change, *named in WRONG[path]:
        name = named[0] if named else next(iter(change))
        status, reply = server.ask(path, LEAST[path] | change)
        assert status == 400, change
        error = reply["error"]
        assert (error["param"], error["type"]) == (name, "invalid_request_error")
        assert f"'{name}'" in error["message"] and str(folder.parent) not in error["message"]


def test_nulls_and_the_apis_defaults_pass(server):
    shared = {"user": "me", "n": 1.0, "stop": [], "logit_bias": {}, "top_p": 1, "unheard_of": None}
    chat = {"response_format": {"type": "text"}, "store": False, "tools": [], "tool_choice": "auto"}
    chat |= {"logprobs": False, "top_logprobs": 0, "modalities": ["text"], "audio": None}
    chat |= {"chat_template_kwargs": {"large": [2**64 - 1, -(2**63), 1e30, "1" * 30]}}
    for path, more in ((CHAT, chat), (COMPLETIONS, {"best_of": 1, "suffix": None, "echo": False})):
        assert server.ask(path, LEAST[path] | shared | more)[0] == 200


def test_a_wrong_body_or_route_gets_an_error_in_the_apis_shape(server):
    many_keys = json.dumps({"logit_bias": dict.fromkeys(range(1025), 0)})
    for path, body, status, words in [
        (COMPLETIONS, "", 400, "not valid JSON"),
        (COMPLETIONS, b'{"prompt": "\xff"}', 400, "UTF-8"),
        (COMPLETIONS, '{"prompt": "\\ud800"}', 400, "UTF-8"),
        (COMPLETIONS, '{"n": 1e999}', 400, "too large"),
        (COMPLETIONS, "[]", 400, "object"),
        (COMPLETIONS, "[" * 100_000, 400, "64 levels"),
        (COMPLETIONS, "[" + "0," * 2**20 + "0]", 400, "values"),
        (COMPLETIONS, many_keys, 400, "1024 keys"),
        (COMPLETIONS, " " * (2**23 + 1), 413, "8388608 bytes"),
        (COMPLETIONS, iter([b" " * 2**23, b" "]), 413, "8388608 bytes"),  # In chunks.
        ("/v1/embeddings", '{"input": "a"}', 400, "encoder"),
        ("/v1/responses", "{}", 404, "/v1/chat/completions"),
    ]:
        found, reply = server.ask(path, body)
        assert found == status and words in reply["error"]["message"]
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.ask(COMPLETIONS, '{"prompt": "a"}' + " " * 9000, as_curl_sends)[0] == 200


def test_pages_of_other_origins_are_refused(server):
    own = f"localhost:{server.port}"
    for headers, status in [
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1", "Host": own}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "page.example", "Origin": "http://page.example"}, 403),
        ({"Host": "127.0.0.1.page.example"}, 403),
        ({"Host": own, "Origin": f"http://{own}"}, 200),
        ({"Host": "[::1]:1"}, 200),
    ]:
        assert server.ask("/v1/models", None, headers)[0] == status, headers
        assert server.ask(COMPLETIONS, LEAST[COMPLETIONS], headers)[0] == status, headers


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example"])
def test_an_outside_address_needs_a_key(logosc, tmp_path, host):
    """The folder holds no model, so the command ends before it could listen, key or no key."""

    def said(key, status):
        variables = os.environ | {"LOGOSC_API_KEY": key}
        return logosc("serve", tmp_path, "--host", host, status=status, env=variables).stderr

    assert "needs an API key" in said("", 2)
    assert "config.json" in said("secret", 1)
    assert "secret" not in said("a secret", 2)


def test_an_encoder_takes_no_sampling_options(logosc, plain):
    said = logosc("serve", plain[0], "--port=0", "--temperature=1", status=2).stderr
    assert "does not sample" in said


def test_a_port_in_use_is_an_error(logosc, server, folder):
    assert "in use" in logosc("serve", folder, "--port", server.port, status=1).stderr


def test_a_key_and_a_models_own_settings(pytestconfig, folder, tmp_path):
    model = shutil.copytree(folder, tmp_path / "model")
    change_json(model / "generation_config.json", do_sample=True, temperature=0.7, top_k=9)
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}<|im_end|>")
    program = pytestconfig.getoption("logosc")
    with closing(Server(program, model, "--block=64", LOGOSC_API_KEY="secret")) as server:
        for key in ("none", "secre", "secretsecret"):
            with pytest.raises(openai.AuthenticationError):
                server.client.with_options(api_key=key).models.list()
        assert [server.ask(path)[0] for path in ("/v1/models", "/health")] == [401, 200]
        bearer = {"Authorization": "Bearer secret", "Host": "models.example"}
        assert server.ask("/v1/models", None, bearer)[0] == 200
        assert server.ask("/v1/models", None, bearer | {"Origin": "http://page.example"})[0] == 403

        def text(**given):
            reply = server.ask(COMPLETIONS, {"prompt": "a", "seed": 1} | given, bearer)[1]
            return reply["choices"][0]["text"]

        assert text() == text(temperature=0.7, top_k=9) != text(top_k=0)
        assert text() != text(temperature=0) == text(top_p=0)
        status, reply = server.ask(CHAT, LEAST[CHAT] | {"tools": TOOLS}, bearer)
        assert (status, reply["error"]["param"]) == (400, "tools")
        called = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": ""}}]}
        status, reply = server.ask(CHAT, {"messages": [*HELLO, called]}, bearer)
        assert (status, reply["error"]["param"]) == (400, "messages[1].tool_calls")
        assert "secret" not in server.greeting + server.said()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(
    pytestconfig, folder, tmp_path, ending
):
    # A text as long as this context takes far longer than any wait here.
    model = shutil.copytree(folder, tmp_path / "model")
    change_json(model / "config.json", max_position_embeddings=2**18)
    (model / "chat_template.jinja").unlink()
    options = ("--context", 2**18, "--block=16", "--parallel=1", "--queue=2")
    endless = {"prompt": "a", "max_tokens": 2**18, "ignore_eos": True}
    with ExitStack() as stack:
        server = Server(pytestconfig.getoption("logosc"), model, *options)
        stack.callback(server.close)

        def join(unfinished, **more):
            connection = stack.enter_context(closing(server.send(COMPLETIONS, endless | more)))
            server.wait_for_unfinished(unfinished)
            return connection

        streams = ending == signal.SIGINT
        running, *waiting = join(1, stream=streams), join(2, stream=True), join(3)
        with pytest.raises(openai.RateLimitError, match="queue is full"):
            server.client.completions.create(model="m", prompt="a")
        assert "--chat-format" in server.ask(CHAT, LEAST[CHAT])[1]["error"]["message"]
        for left, connection in zip((2, 1, 0), (*waiting, running), strict=True):
            connection.close()
            server.wait_for_unfinished(left)
        assert server.ask(COMPLETIONS, LEAST[COMPLETIONS])[0] == 200

        whole, stream = join(1), join(2, stream=True)
        stack.enter_context(socket.create_connection((server.host, server.port)))  # It stays idle.
        server.process.send_signal(ending)
        assert whole.getresponse().status == 503
        assert b"the server is stopping" in stream.getresponse().read()
        assert server.process.wait(60) == 0
