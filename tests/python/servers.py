"""A `logosc serve` on a free port of 127.0.0.1, and the tiny checkpoint that its tests give it."""

import http.client
import json
import os
import subprocess
import tempfile
import time
from contextlib import closing
from urllib.parse import urlsplit

import openai
import torch
from test_models import LLAMA, byte_tokenizer, randomize
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

END = "<|im_end|>"
TAGGED = [
    "<function=add>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n 2\n\n</param",
    'eter>\n<parameter=c>\n[{"d": null}]\n</parameter><parameter=e>True</parameter>',
    "<parameter=f>\nnot JSON\n</parameter>\n</function>",
]
HUGE = '{"name": "add", "arguments": {"a": 18446744073709551617}}'
PIECES = [
    *("<tool_call>", "</tool_call>", "<tool", "_call>\n", "\n</tool_", "call>", " \n", "\n\n"),
    *('{"name": "add", "argu', 'ments": {"a": 1, "b": "é"}}', '{"name": "now"}', "{oops"),
    *("One", " two", " three", " four", *TAGGED, HUGE),
]
EURO = [bytes([byte]) for byte in "€".encode()]

TEMPLATE = """\
{% if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{% for message in messages %}
{% if message.content == "refuse" %}{{ raise_exception("the template says no") }}{% endif %}
<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}
{{ call.function.name }}{% for key, item in call.function.arguments.items() %} {{ key }}={{ item }}
{% endfor %}{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{{ opening }}{% endif %}"""


def write_checkpoint(folder, context):
    """The tokens of PIECES, EURO and END always have the logit 0, which `scripted` relies on."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(), chat_template=TEMPLATE)
    tokenizer.add_special_tokens({"eos_token": END, "additional_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(PIECES)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    settings = LLAMA | {"max_position_embeddings": context, "vocab_size": len(tokenizer)}
    config = AutoConfig.for_model(
        **settings, bos_token_id=None, eos_token_id=tokenizer.eos_token_id
    )
    model = AutoModelForCausalLM.from_config(config)
    randomize(model)
    model.lm_head.weight.data[ids_of(tokenizer, [*PIECES, *EURO, END])] = 0
    model.save_pretrained(folder)
    return tokenizer


def ids_of(tokenizer, pieces):
    euro = dict(zip(EURO, tokenizer.encode("€"), strict=True))
    return [euro.get(piece) or tokenizer.convert_tokens_to_ids(piece) for piece in pieces]


def scripted(tokenizer, *pieces):
    """Options that make the model say these pieces, which must differ, and then its end token.

    Each has a little less bias than the one before, and the penalty puts it last once it is said.
    """
    ids = ids_of(tokenizer, [*pieces, END])
    bias = {str(token): 100 - place / 10 for place, token in enumerate(ids)}
    return {"logit_bias": bias, "presence_penalty": 2, "temperature": 0}


class Server:
    def __init__(self, program, model, *options, **variables):
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, [program, "serve", model, "--port=0", "--threads=1", *options])),
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            env=os.environ | {"LOGOSC_API_KEY": ""} | variables,
        )
        self.greeting = self.process.stdout.readline()
        assert self.greeting, self.said()
        url = self.greeting.split()[-1]
        self.host, self.port = urlsplit(url).hostname, urlsplit(url).port
        direct = openai.DefaultHttpxClient(trust_env=False)  # Past any proxy of the machine's.
        self.client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, http_client=direct)

    def said(self):
        self.errors.seek(0)
        return self.errors.read()

    def send(self, path, body=None, headers=None):
        """Gives the connection, with the response unread."""
        connection = http.client.HTTPConnection(self.host, self.port, timeout=120)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def ask(self, path, body=None, headers=None):
        with closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def wait_for_unfinished(self, count):
        deadline = time.monotonic() + 60
        while (found := self.ask("/health")[1]["unfinished"]) != count:
            assert time.monotonic() < deadline, f"{found} requests are unfinished, not {count}"
            time.sleep(0.01)

    def close(self):
        self.client.close()
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.said()
        finally:
            self.process.kill()
            self.process.communicate()
            self.errors.close()
