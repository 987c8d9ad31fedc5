"""The TextMate grammar, with its patterns run by Oniguruma, as editors run them."""

import ctypes
import json
import re
import sys
from functools import cache
from pathlib import Path

import pytest
from test_lsp import notification, replies, request

EXTENSION = Path(__file__).resolve().parents[2] / "editors" / "vscode"
GRAMMAR = json.loads((EXTENSION / "logos.tmLanguage.json").read_text())
LIBRARY_SUFFIX = "dylib" if sys.platform == "darwin" else "so"
ONIG = ctypes.CDLL(str(Path(sys.prefix) / "lib" / f"libonig.{LIBRARY_SUFFIX}"))
POINTER = ctypes.c_void_p


class Region(ctypes.Structure):
    _fields_ = [
        ("allocated", ctypes.c_int),
        ("count", ctypes.c_int),
        ("begins", ctypes.POINTER(ctypes.c_int)),
        ("ends", ctypes.POINTER(ctypes.c_int)),
        ("history", POINTER),
    ]


def places(text, *offsets):
    return [POINTER(ctypes.cast(text, POINTER).value + offset) for offset in offsets]


@cache
def compiled(pattern):
    regex, text = POINTER(), pattern.encode()
    encoding = ctypes.byref(ctypes.c_char.in_dll(ONIG, "OnigEncodingUTF8"))
    syntax = POINTER.in_dll(ONIG, "OnigDefaultSyntax")
    fault = ctypes.create_string_buffer(64)
    ends = places(text, 0, len(text))
    assert ONIG.onig_new(ctypes.byref(regex), *ends, 0, encoding, syntax, fault) == 0, pattern
    return regex


def search(pattern, line, start):
    """The spans of the match and its groups, or None."""
    region = Region()
    ends = places(line, 0, len(line), start, len(line))
    found = ONIG.onig_search(compiled(pattern), *ends, ctypes.byref(region), 0) >= 0
    spans = [(region.begins[group], region.ends[group]) for group in range(region.count)]
    ONIG.onig_region_free(ctypes.byref(region), 0)
    return spans if found else None


def rules_in(rule):
    for each in rule.get("patterns", []):
        inner = GRAMMAR["repository"][each["include"][1:]] if "include" in each else each
        yield from [inner] if "match" in inner or "begin" in inner else rules_in(inner)


def tokens(text):
    """Each match that has a scope, by TextMate's rules: the earliest wins, and then the first."""
    found, stack = [], [GRAMMAR]
    for line in (each.encode() + b"\n" for each in text.splitlines()):
        at, anchor = 0, None
        while True:
            ending = [(stack[-1]["end"], None)] if len(stack) > 1 else []
            choices = ending + [(r.get("match") or r["begin"], r) for r in rules_in(stack[-1])]
            matches = [
                (spans, rule)
                for pattern, rule in choices
                if (at == anchor or r"\G" not in pattern) and (spans := search(pattern, line, at))
            ]
            if not matches:
                break
            spans, rule = min(matches, key=lambda match: match[0][0][0])
            at = spans[0][1]
            if rule is None:
                stack.pop()
                continue
            if "begin" in rule:
                stack.append(rule)
                anchor = at
            for group, capture in rule.get("beginCaptures", {"0": rule}).items():
                begin, end = spans[int(group)]
                if "name" in capture and begin < end:
                    found.append((line[begin:end].decode(), capture["name"]))
    return found


def scope_of(word, sentence):
    return dict(tokens(f"## Main\n{sentence}")).get(word, "")


@pytest.fixture(scope="module")
def forms(logosc):
    """The sentences and phrases that the server can complete, by where they are defined."""
    file = {"uri": "file:///a.lg", "version": 1, "text": "## Main\nShow "}
    _, *lists = replies(
        logosc,
        request(0, "initialize"),
        notification("textDocument/didOpen", textDocument=file),
        *(
            request(
                at,
                "textDocument/completion",
                textDocument=file,
                position={"line": 1, "character": at},
            )
            for at in (0, 5)
        ),
        status=1,
    )
    items = [item for each in lists for item in each["result"]["items"]]
    return {
        origin: [item["label"] for item in items if item["detail"] == origin]
        for origin in ("built in", "prelude")
    }


def test_a_program_is_highlighted():
    program = """# Let it be
Let this prose be.
```
## Main
```
## Use "layers"
## To shift (state X: a tensor) by (n: Int) -> Real:
    Let row be relu of X # so.
        plus 1.5e-3.
    Show "{row} # {{".
## To the reader
Show nothing.
"""
    assert [(text, scope.removesuffix(".logos")) for text, scope in tokens(program)] == [
        ("# Let it be", "markup.heading"),
        ("Let this prose be.", "comment.block.documentation"),
        ("```", "comment.block.documentation"),
        ("## Use", "keyword.control.import"),
        ('"', "string.quoted.double"),
        ("## To", "storage.type.function"),
        ("shift", "entity.name.function"),
        ("state", "storage.modifier"),
        ("X", "variable.parameter"),
        ("tensor", "support.type"),
        ("by", "entity.name.function"),
        ("n", "variable.parameter"),
        ("Int", "support.type"),
        ("Real", "support.type"),
        ("Let", "keyword.control"),
        ("row", "variable.other"),
        ("be", "keyword.control"),
        ("relu", "support.function"),
        ("# so.", "comment.line.number-sign"),
        ("plus", "keyword.operator.word"),
        ("1.5e-3", "constant.numeric"),
        ("Show", "keyword.control"),
        ('"', "string.quoted.double"),
        ("{row}", "variable.other.interpolation"),
        ("{{", "constant.character.escape"),
        ("## To the reader", "markup.heading"),
        ("Show nothing.", "comment.block.documentation"),
    ]


def test_a_formula_is_highlighted():
    found = tokens("## Main\nLet Y at i, j be the sum over k, l of A[i, j, k, l].\nShow Y.")
    keywords = [text for text, scope in found if scope.startswith("keyword")]
    assert keywords == ["Let", "at", "be", "over", "Show"]
    assert ("Y", "variable.other.logos") in found


def test_the_parsers_keywords_are_highlighted(root):
    keywords = re.findall(r"(?<=[:|] )'([a-z]+)'(?=;| \|)", (root / "grammar/Logos.g4").read_text())
    assert "repeat" in keywords
    sentences = """Let mutable x be 1. Let Y at i be i. If x:
        Otherwise If x:
        Else:
        While x:
        Repeat for each y in x:
        Repeat for y from 1 to 2:
        Break. Return x."""
    scopes = {text.lower(): scope for text, scope in tokens("## Main\n" + sentences)}
    assert [
        word for word in keywords if not re.match("keyword|storage", scopes.get(word, ""))
    ] == []


def test_the_word_that_follows_an_operand_is_highlighted(forms):
    # The prelude's words are everyday ones, such as `batch`, which programs use as names too.
    words = {found[1] for form in forms["built in"] if (found := re.match(r"[A-Z]+ (\w+)", form))}
    assert "matmul" in words
    assert [word for word in words if "keyword" not in scope_of(word, f"Show A {word} B.")] == []


def test_every_listed_word_is_the_languages(forms, logosc, tmp_path):
    lists = {
        rule["name"]: found[1].split("|")
        for rule in GRAMMAR["repository"]["phrase"]["patterns"]
        if (found := re.fullmatch(r"\(\?i\)\\b\((.*)\)\\b", rule.get("match", "")))
    }
    known = set(re.findall(r"\w+", " ".join(forms["built in"] + forms["prelude"]).lower()))
    listed = lists["keyword.control.logos"] + lists["keyword.operator.word.logos"]
    assert set(listed) - known == {"modulo"}

    program = [f"## To f{name} (x: {name}):" for name in lists["support.type.logos"]]
    program += ["## Main", "Show 3 modulo 2."]
    program += [f"Show not {name}." for name in lists["constant.language.logos"]]
    (tmp_path / "words.lg").write_text("\n".join(program))
    logosc("check", tmp_path / "words.lg")


def test_the_manifest_names_what_is_there():
    manifest = json.loads((EXTENSION / "package.json").read_text())
    [language], [grammar] = (manifest["contributes"][key] for key in ("languages", "grammars"))
    assert (grammar["language"], grammar["scopeName"]) == (language["id"], GRAMMAR["scopeName"])
    for name in (manifest["main"], language["configuration"], grammar["path"]):
        assert (EXTENSION / name).is_file()
