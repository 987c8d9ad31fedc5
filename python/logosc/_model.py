"""Language models: continuing a text, and holding a conversation."""

import copy
import functools
import json as json_module
import os
import secrets
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from . import _core
from ._arguments import as_flag, as_int, as_int64, as_list, as_path, as_text, wrong_type
from ._options import Options, checked, setup_for
from ._tensors import Tensor, is_torch
from ._turns import TakesTurns

MOST_TOKENS = 1 << 30
MOST_PARALLEL = 256
Stop = Literal["end_token", "stop_string", "max_tokens", "context_full"]

# A text, its token ids, or a conversation as {"role": ..., "content": ...} messages.
Prompt = str | Iterable[int] | Sequence[Mapping[str, Any]]


class Sampling(TypedDict, total=False):
    """How a text is continued. The defaults are the model's own, or else 256 greedy tokens."""

    max_tokens: int
    temperature: float  # The model's; or else 0, or 1 if any of the next three is given.
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int  # A new one each time, unless it is given.
    stop: str | Sequence[str]  # The text ends just before the first of these to appear.


class _Draws:
    """Sampling options, checked and with the model's defaults."""

    def __init__(self, given: Sampling, config: _core.GenerationConfig) -> None:
        options = checked(given, Sampling)
        self.seed = options.get("seed", secrets.randbits(32))
        for rule, holds in {
            "max_tokens must not be negative": options.get("max_tokens", 0) >= 0,
            "temperature must not be negative": options.get("temperature", 0) >= 0,
            f"top_k must be from 0 to {MOST_TOKENS}": 0 <= options.get("top_k", 0) <= MOST_TOKENS,
            "top_p must be above 0 and at most 1": 0 < options.get("top_p", 1) <= 1,
            "min_p must be from 0 to 1": 0 <= options.get("min_p", 0) <= 1,
            "repetition_penalty must be above 0": options.get("repetition_penalty", 1) > 0,
            "seed must be from 0 to 2**64 - 1": 0 <= self.seed < 2**64,
        }.items():
            if not holds:
                raise ValueError(rule)
        self.stops = options.get("stop", [])
        try:
            _core.check_stop_strings(self.stops)
        except _core.Error as fault:
            raise ValueError(str(fault)) from None
        self.sampling = config.sampling(
            options.get("temperature"),
            options.get("top_k"),
            options.get("top_p"),
            options.get("min_p"),
            options.get("repetition_penalty"),
        )
        self._max_tokens, self._config = options.get("max_tokens"), config

    def for_prompt(self, index: int) -> "_Draws":
        own = copy.copy(self)
        own.seed = (self.seed + index) % 2**64
        return own

    def max_tokens(self, prompt: list[int]) -> int:
        given = self._max_tokens
        return self._config.max_tokens(len(prompt)) if given is None else given


class Reply(Iterator[str]):
    """A continuation, which is computed as it is iterated over, a piece of text at a time.

    After a KeyboardInterrupt it holds what has come so far, and may be taken up again.
    """

    def __init__(
        self, model: "Model", prompt: list[int], ends: Iterable[int], draws: _Draws
    ) -> None:
        self.tokens: list[int] = []
        self.text = ""
        self.stop: Stop | None = None
        self.seed = draws.seed
        self._model, self._prompt, self._ends, self._draws = model, prompt, set(ends), draws
        self._max_tokens = draws.max_tokens(prompt)
        self._decoder = _core.StoppingStream(model._tokenizer, draws.stops)

    def __next__(self) -> str:
        while self.stop is None:
            token = None if self._limit() else self._model._next_token(self._all(), self._draws)
            if piece := self._take(None if token in self._ends else token):
                return piece
        raise StopIteration

    def _all(self) -> list[int]:
        return self._prompt + self.tokens

    def _limit(self) -> Stop | None:
        if len(self.tokens) == self._max_tokens:
            return "max_tokens"
        if self.tokens and len(self._prompt) + len(self.tokens) > self._model.context:
            return "context_full"
        return None

    def _take(self, token: int | None) -> str:
        """Gives the text that a token adds, or that the end does."""
        if token is None:
            self.stop, piece = self._limit() or "end_token", self._decoder.finish()
        else:
            self.tokens.append(token)
            piece = self._decoder.push(token)
        if self._decoder.has_stopped():
            self.stop = "stop_string"
        self.text += piece
        return piece

    def _said(self) -> list[int]:
        """The tokens that a conversation keeps. A stop string may start within one."""
        is_cut = self.stop == "stop_string"
        return self._model._tokenizer.encode_plain(self.text) if is_cut else self.tokens


def _whole_texts(replies: list[Reply]) -> list[str]:
    for reply in replies:
        for _ in reply:
            pass
        if reply.stop == "context_full":
            message = f"the text stops where the context of {reply._model.context} tokens is full"
            warnings.warn(message, stacklevel=3)
    return [reply.text for reply in replies]


class Model(TakesTurns):
    """A Hugging Face folder, a hub name or a .gguf file, with its weights packed for a target.

    `program` replaces the standard library's. `context` is the most tokens in a text, by default
    the model's own length up to 4,096, and `block` the most that are read in one step.
    `parallel` is how many of a list of prompts are continued at once.
    `ignore_generation_config` takes no defaults for sampling from the model's files.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        program: str | os.PathLike[str] | None = None,
        context: int | None = None,
        block: int = 512,
        parallel: int = 8,
        chat_format: str = "",
        ignore_generation_config: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        block = _as_rows("block", block)
        self._parallel = as_int("parallel", parallel)
        if not 1 <= self._parallel <= MOST_PARALLEL:
            raise ValueError(f"parallel must be from 1 to {MOST_PARALLEL}")
        context = 0 if context is None else _as_rows("context", context)
        program = None if program is None else as_path("program", program)
        known = checked(options, Options)
        for name in _core.MODEL_SETTINGS:
            if name in known.get("settings", ()):
                raise ValueError(f"a model's {name} is not a setting; see context and block")
        self._title = as_path("model", model)
        self._format_name = as_text("chat_format", chat_format)
        self._ignores_generation_config = as_flag(
            "ignore_generation_config", ignore_generation_config
        )
        with setup_for(known) as setup:
            self._folder = _core.find_model(self._title)
            self._predictor = _core.Predictor(self._folder, setup, program, context, block)
        self.context = self._predictor.context()

    @functools.cached_property
    def _tokenizer(self) -> _core.Tokenizer:
        return _core.Tokenizer(self._folder)

    @functools.cached_property
    def _chat_format(self) -> _core.ChatFormat:
        return _core.ChatFormat(self._folder, self._format_name)

    @functools.cached_property
    def _generation_config(self) -> _core.GenerationConfig:
        if self._ignores_generation_config:
            return _core.GenerationConfig()
        return _core.GenerationConfig(self._folder)

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(as_text("text", text))

    def decode(self, tokens: Iterable[int]) -> str:
        return self._tokenizer.decode(
            _ids("tokens", as_list("tokens", tokens, "a list of token ids"))
        )

    def logits(self, text: str | Iterable[int]) -> Tensor:
        """A row for each token: a PyTorch tensor if the tokens are one, and otherwise NumPy's."""
        tokens = _ids("text", self._items_of("text", text, "a str or token ids"))
        with self._turn:
            return self._predictor.logits(tokens, is_torch(text))

    # To a type checker, a str is also a sequence of prompts.
    @overload
    def generate(self, prompt: Prompt, **sampling: Unpack[Sampling]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompt: Sequence[Prompt], **sampling: Unpack[Sampling]) -> list[str]: ...
    def generate(self, prompt: Any, **sampling: Unpack[Sampling]) -> str | list[str]:
        """The continuation alone; or, for a list of prompts, that of each, from one batch."""
        if not _holds_prompts(prompt):
            return _whole_texts([self.stream(prompt, **sampling)])[0]
        draws = _Draws(sampling, self._generation_config)
        replies = [
            self._reply_to(f"prompt[{index}]", each, draws.for_prompt(index))
            for index, each in enumerate(prompt)
        ]
        with self._turn:
            groups = self._predictor.group_prompts([len(reply._prompt) for reply in replies])
        for group in groups:
            self._finish_together([replies[index] for index in group])
        return _whole_texts(replies)

    def stream(self, prompt: Prompt, **sampling: Unpack[Sampling]) -> Reply:
        return self._reply_to("prompt", prompt, _Draws(sampling, self._generation_config))

    def _reply_to(self, name: str, prompt: Prompt, draws: _Draws) -> Reply:
        items = self._items_of(name, prompt, "a str, token ids or a list of messages")
        if not items or not isinstance(items[0], Mapping):
            return self._reply(_ids(name, items), draws, is_chat=False)
        messages = [_as_message(f"{name}[{index}]", each) for index, each in enumerate(items)]
        tokens = self._chat_format.encode(
            self._tokenizer, json_module.dumps({"messages": messages})
        )
        return self._reply(tokens, draws, is_chat=True)

    def chat(self, system: str | None = None, **sampling: Unpack[Sampling]) -> "Chat":
        system = None if system is None else as_text("system", system)
        return Chat(self, system, _Draws(sampling, self._generation_config))

    @overload
    def explain(self, *, many_rows: bool = False, json: Literal[False] = False) -> str: ...
    @overload
    def explain(self, *, many_rows: bool = False, json: Literal[True]) -> dict[str, Any]: ...
    def explain(self, *, many_rows: bool = False, json: bool = False) -> str | dict[str, Any]:
        """The kernels of one token's step, or of a prompt's."""
        json, many_rows = as_flag("json", json), as_flag("many_rows", many_rows)
        with self._turn:
            text = self._predictor.explain(self._title, json, many_rows)
        return json_module.loads(text) if json else text

    def _items_of(self, name: str, value: object, wanted: str) -> list[Any]:
        if isinstance(value, str):
            return self._tokenizer.encode_prompt(as_text(name, value))
        return as_list(name, value, wanted)

    def _reply(self, prompt: list[int], draws: _Draws, *, is_chat: bool) -> Reply:
        ends = _core.end_tokens(self._folder)
        if is_chat:
            ends += self._chat_format.end_tokens(self._tokenizer)
        return Reply(self, prompt, ends, draws)

    def _next_token(self, text: list[int], draws: _Draws) -> int:
        with self._turn:
            # A long prompt comes back here after each block, which is where Ctrl-C can land.
            while (token := self._predictor.advance(text, draws.sampling, draws.seed)) is None:
                pass
            return token

    def _finish_together(self, replies: list[Reply]) -> None:
        with self._turn:
            longest = max(len(reply._prompt) for reply in replies)
            batch = self._predictor.start_batch(self._parallel, longest)
            running: dict[int, Reply] = {}
            try:
                for reply in replies:
                    most, draws = min(reply._max_tokens, MOST_TOKENS), reply._draws
                    rules = (most, list(reply._ends), draws.sampling, draws.seed)
                    running[batch.add(reply._prompt, *rules)] = reply
                while not batch.is_idle():
                    for request, token in batch.step():
                        # An unknown request is one that Ctrl-C left behind in an earlier call.
                        if request in running and running[request].stop is None:
                            running[request]._take(token)
                        if request not in running or running[request].stop:
                            batch.cancel(request)
            finally:
                for request in running:
                    batch.cancel(request)

    def __repr__(self) -> str:
        return f"Model({self._title!r}, context={self.context})"


class Chat:
    """A conversation, which `Model.chat` starts."""

    def __init__(self, model: Model, system: str | None, draws: _Draws) -> None:
        self._model, self._draws = model, draws
        self._session = _core.ChatSession(model._chat_format, model._tokenizer, system)
        self._latest: Reply | None = None

    def send(self, text: str) -> str:
        return _whole_texts([self.stream(text)])[0]

    def stream(self, text: str) -> Reply:
        """The reply before it counts for as far as it has been iterated over."""
        reply = [] if self._latest is None else self._latest._said()
        session = self._session.after(reply, as_text("text", text))
        prompt = session.prompt()
        if len(prompt) > self._model.context:
            raise _core.Error(f"{len(prompt)} tokens do not fit a context of {self._model.context}")
        self._session = session
        self._latest = self._model._reply(prompt, self._draws, is_chat=True)
        return self._latest


def _holds_prompts(value: object) -> bool:
    """Whether it is a list of prompts, and not one prompt's token ids or messages."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return isinstance(value[0], str | list | tuple) or getattr(value[0], "ndim", None) == 1


def _as_rows(name: str, value: object) -> int:
    rows = as_int(name, value)
    if not 1 <= rows <= MOST_TOKENS:
        raise ValueError(f"{name} must be from 1 to {MOST_TOKENS}")
    return rows


def _as_message(name: str, value: object) -> dict[str, Any]:
    if (
        not isinstance(value, Mapping)
        or "role" not in value
        or not {"content", "tool_calls"} & set(value)
    ):
        raise wrong_type(name, 'a message with a "role" and a "content"', value)
    as_text(f"{name}['role']", value["role"])
    content = value.get("content")
    if not isinstance(content, list) and not (content is None and "tool_calls" in value):
        as_text(f"{name}['content']", content)
    for key, item in value.items():
        try:
            json_module.dumps({key: item}, allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError, RecursionError) as fault:
            raise ValueError(f"{name}[{key!r}] must be JSON: {fault}") from None
    return dict(value)


def _ids(name: str, tokens: list[Any]) -> list[int]:
    label = f"in {name}, a token"
    return [as_int64(label, token) for token in tokens]
