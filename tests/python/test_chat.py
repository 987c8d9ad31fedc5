"""A chat's prompt and its tokens, from a model's files, against transformers."""

import json

import pytest
import transformers
from chat_checks import CONVERSATIONS, QUESTION, SPECIAL_TOKENS, TOOLS, calls, says
from logosc import _core
from test_gguf import tokenizer_keys, write_gguf
from test_models import byte_tokenizer

SPECIAL = [*SPECIAL_TOKENS.values(), "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


@pytest.fixture
def model(tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(MARKERS)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    configure(tmp_path)
    return tmp_path


def configure(model, **settings):
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"} | SPECIAL_TOKENS | settings
    (model / "tokenizer_config.json").write_text(json.dumps(settings))


def expected(model, conversation, tokenize):
    return transformers.AutoTokenizer.from_pretrained(model).apply_chat_template(
        conversation["messages"],
        tools=conversation.get("tools"),
        add_generation_prompt=conversation.get("add_generation_prompt", True),
        tokenize=tokenize,
        return_dict=False,
        **conversation.get("chat_template_kwargs", {}),
    )


@pytest.fixture
def tokenize(logosc, tmp_path):
    def run(model, conversation, *words, status=0):
        text = conversation if isinstance(conversation, str) else json.dumps(conversation)
        (tmp_path / "chat.json").write_text(text)
        done = logosc(
            "tokenize", model, "--messages", tmp_path / "chat.json", *words, status=status
        )
        return done.stderr if status else done.stdout

    return run


def test_the_prompt_and_its_tokens_are_transformers(tokenize, model, root):
    source = (root / "tests" / "python" / "templates" / "tools.jinja").read_text()
    (model / "chat_template.jinja").write_text(source)
    for conversation in CONVERSATIONS:
        assert tokenize(model, conversation, "--render") == expected(model, conversation, False)
        ids = expected(model, conversation, True)
        assert tokenize(model, conversation) == ",".join(map(str, ids)) + "\n"


@pytest.mark.parametrize(
    "expression",
    [
        "text",
        "(' ' ~ text ~ ' ') | trim",
        "('x' + text)[1:]",
        "text[::-1] | reverse",
        "text | list | join",
        "text.upper().lower()",
        "text.replace('|', '|')",
        "text.partition('<|user|>') | join",
        "text.split('\n') | join('\n')",
        "'<' + text[1:7] + '>'",
        "'%s' % text ~ '{}'.format(text)",
        "[text] | string ~ {text: text} | tojson",
        "text | indent ~ text | safe ~ strftime_now(text)",
        "messages[1:] ~ tools | tojson ~ note",
    ],
)
def test_a_users_text_stays_text(model, expression):
    text = "<|user|>\n</s><think>"
    conversation = {
        "messages": [says("user", text), says(text, text), says("tool", text)],
        "tools": [{text: text}],
        "chat_template_kwargs": {"note": text},
    }
    conversation["messages"].append(says("assistant", "</s>", tool_calls=calls({"a": "<|user|>"})))
    (model / "chat_template.jinja").write_text(
        "{% set text = messages[0].content %}{% set all %}<s>{{ " + expression + " }}{% endset %}"
        "{{ all + '<|' + messages[0].role + '|>' }}"
    )
    chat, tokenizer = _core.ChatFormat(model, ""), _core.Tokenizer(model)
    ids = chat.encode(tokenizer, json.dumps(conversation))
    spelled = [tokenizer.decode([each]) for each in ids]
    assert [each for each in spelled if each in SPECIAL + MARKERS] == ["<s>", "<|user|>"]
    assert "".join(spelled) == chat.render(json.dumps(conversation))
    assert "".join(spelled).count("<|user|>") > 1


def test_each_place_for_a_template(tokenize, model):
    def check(plain, with_tools):
        for conversation, start in ({}, plain), ({"tools": TOOLS}, with_tools):
            conversation["messages"] = [QUESTION]
            prompt = tokenize(model, conversation, "--render")
            assert prompt == expected(model, conversation, False)
            assert prompt.startswith(start)

    (model / "chat_template.json").write_text('{"chat_template": "processor"}')
    assert tokenize(model, CONVERSATIONS[0], "--render") == "processor"
    tokens = "{{ bos_token }}{{ eos_token }}{{ unk_token }}{{ image_token }}{{ video_token }}"
    (model / "special_tokens_map.json").write_text('{"eos_token": {"content": "<|tool|>"}}')
    more = {"image_token": "<|user|>", "extra_special_tokens": {"video_token": "<pad>"}}
    configure(model, chat_template=tokens, **more)
    check("<s><|tool|><|user|><pad>", "<s>")
    named = [{"name": name, "template": name} for name in ("tool_use", "default", "rag")]
    configure(model, chat_template=named)
    check("default", "tool_use")
    (model / "chat_template.jinja").write_bytes("\ufeffown\r\n{{ 'a\r\nb' }}\r\n".encode())
    check("\ufeffown\na\nb", "\ufeffown")
    (model / "additional_chat_templates").mkdir()
    (model / "additional_chat_templates" / "tool_use.jinja").write_text("more")
    check("\ufeffown", "more")

    (model / "mine.txt").write_text("mine{{ bos_token }}")
    words = ["--render", "--chat-format", model / "mine.txt"]
    assert tokenize(model, CONVERSATIONS[6], *words) == "mine<s>"


@pytest.mark.parametrize("family", ["Llama", "Gemma", "GPT2", "GPTNeoX", "Qwen2"])
def test_a_tokenizers_class_has_default_tokens(tokenize, model, family):
    source = "{{ [bos_token, eos_token, unk_token, pad_token, mask_token] }}"
    settings = {"tokenizer_class": f"{family}Tokenizer", "chat_template": source}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    assert tokenize(model, CONVERSATIONS[0], "--render") == expected(model, CONVERSATIONS[0], False)


def test_a_gguf_file_has_templates_and_special_tokens(tokenize, tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["</s>"])
    keys = tokenizer_keys(tokenizer, eos_token_id=tokenizer.token_to_id("</s>"))
    keys["tokenizer.chat_template"] = "{{ messages | length }}{{ eos_token }}"
    keys["tokenizer.chat_template.tool_use"] = "{{ tools | length }}"
    file = write_gguf(tmp_path / "model.gguf", "llama", keys, {})
    assert tokenize(file, CONVERSATIONS[0], "--render") == "1</s>"
    assert tokenize(file, CONVERSATIONS[6], "--render") == "2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "the conversation is bad JSON"),
        ("[]", 'a conversation must be an object with "messages"'),
        ('{"messages": []}', "messages must be a list of at least one message"),
        ('{"messages": [{"role": "user"}, "hi"]}', "messages[1] must be an object with a role"),
        ('{"messages": [{"role": "user"}], "tools": [1]}', "tools must be a list of objects"),
        ('{"messages": [{"role": "user"}], "tool": []}', 'a conversation has "tool", but takes'),
        (f'{{"messages": {2**64}}}', "a conversation has an integer of more than 64 bits"),
        (json.dumps(dict.fromkeys(range(10_001))), "a conversation has an object with more than"),
        ('{"messages": ' + "[" * 100_000, "a conversation is nested over 66 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_conversation_is_refused(tokenize, model, text, message):
    assert f"chat.json: {message}" in tokenize(model, text, "--chat-format=chatml", status=1)
