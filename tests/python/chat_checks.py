"""Renders a chat template with logosc and with transformers, and holds conversations to try."""

import json
from pathlib import Path

from logosc import Error, _core
from transformers.utils.chat_template_utils import render_jinja_template

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}


class Refusal(str):
    """The message of an error, in place of a prompt."""


def transformers_prompt(source, conversation):
    try:
        return render_jinja_template(
            [conversation["messages"]],
            tools=conversation.get("tools"),
            chat_template=source,
            add_generation_prompt=conversation.get("add_generation_prompt", True),
            **SPECIAL_TOKENS | conversation.get("chat_template_kwargs", {}),
        )[0][0]
    except Exception as fault:
        return Refusal(f"{type(fault).__name__}: {fault}")


class Renderer:
    """A model's folder that has nothing but a chat template."""

    def __init__(self, folder: Path):
        self.folder = folder
        (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))

    def format(self, source):
        file = self.folder / "chat_template.jinja"
        file.unlink(missing_ok=True)
        file.write_bytes(source.encode())
        return _core.ChatFormat(self.folder, "")

    def prompt(self, source, conversation):
        try:
            return self.format(source).render(json.dumps(conversation))
        except Error as fault:
            return Refusal(fault)

    def disagreement(self, source, conversation):
        """None if both give the same prompt or both refuse, and otherwise what each gives."""
        ours, theirs = self.prompt(source, conversation), transformers_prompt(source, conversation)
        if isinstance(ours, Refusal) == isinstance(theirs, Refusal) and (
            isinstance(ours, Refusal) or ours == theirs
        ):
            return None
        return ours, theirs


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def tool(name, description, properties, required):
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def calls(*arguments):
    return [
        {
            "id": f"call0000{at}",
            "type": "function",
            "function": {"name": "weather", "arguments": of},
        }
        for at, of in enumerate(arguments)
    ]


def result(at, content):
    return says("tool", content, name="weather", tool_call_id=f"call0000{at}")


TOOLS = [
    tool(
        "weather",
        'The weather, in °C.\nIt\'s <b>"exact"</b> & free.',
        {
            "place": {"type": "string", "description": "A city, such as 東京"},
            "days": {
                "type": "integer",
                "description": "How far",
                "default": 1,
                "maximum": 2**64 - 1,
            },
            "unit": {"type": "string", "description": "Scale", "enum": ["c", "f"], "default": "c"},
        },
        ["place"],
    ),
    tool(
        "plot",
        "Draws points.",
        {
            "points": {
                "type": "array",
                "description": "In order",
                "items": {"type": "object", "properties": {"y": {"type": "number"}, "x": {}}},
            },
            "scale": {"type": ["number", "null"], "description": "Zoom", "minimum": 1e-7},
            "style": {"anyOf": [{"type": "string"}, {"type": "boolean"}], "nullable": True},
        },
        [],
    ),
]
PLACE = {"place": 'Zürich\'s "old" town\n', "days": 2}
NESTED = {"place": "Oslo", "near": [1.0, None, {"b": True, "a": []}], "exact": False}
SYSTEM, QUESTION = says("system", " Be brief.\n"), says("user", "What's the weather?")
TURNS = [
    says("user", "\u00a0 Héllo, 世界 😀\r\n\tand {{ x }} 100% \\n "),
    says("assistant", "<think>\nHmm.\n</think>\n\n Hi! "),
    says("user", "And?"),
]
ONE_CALL = [QUESTION, says("assistant", "", tool_calls=calls(PLACE)), result(0, '{"c": 21.5}')]
TWO_CALLS = [
    SYSTEM,
    QUESTION,
    says("assistant", "I'll look.", tool_calls=calls(PLACE, NESTED), reasoning_content="Two."),
    result(0, "warm"),
    result(1, "cold"),
    says("assistant", "It varies."),
    says("user", "Thanks."),
]
CONVERSATIONS = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, *TURNS]},
    {"messages": TURNS[:2], "add_generation_prompt": False},
    {"messages": TURNS, "chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
    {
        "messages": [SYSTEM, QUESTION],
        "chat_template_kwargs": {
            "enable_thinking": True,
            "reasoning_effort": "high",
            "documents": [{"title": "Rain", "text": "It falls.", "doc_id": 1}],
        },
    },
    {
        "messages": [
            says("user", [{"type": "text", "text": " One "}, {"type": "text", "text": "2"}])
        ]
    },
    {"messages": [SYSTEM, QUESTION], "tools": TOOLS},
    {"messages": [QUESTION], "tools": []},
    {"messages": ONE_CALL, "tools": TOOLS[:1]},
    {"messages": TWO_CALLS, "tools": TOOLS},
    {
        "messages": [
            QUESTION,
            says("assistant", None, tool_calls=calls(json.dumps(PLACE))),
            result(0, "warm"),
        ],
        "tools": TOOLS[:1],
    },
]
