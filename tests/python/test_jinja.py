"""The Jinja that chat templates are written in, against jinja2 as transformers sets it up.

LOGOS_TEMPLATES may name a folder of .jinja files, which are then compared too. LOGOS_JINJA_CASES
sets the number of random templates of each kind.
"""

import os
import random
from pathlib import Path

import pytest
import random_templates
from chat_checks import CONVERSATIONS, Refusal, Renderer

CONVERSATION = CONVERSATIONS[0] | {"chat_template_kwargs": random_templates.VARIABLES}


@pytest.fixture
def renderer(tmp_path):
    return Renderer(tmp_path)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (random_templates.expression_template, 1500),
        (random_templates.statement_template, 150),
        (random_templates.spacing_template, 300),
    ],
)
def test_random_templates_agree_or_are_refused_by_name(renderer, make, count):
    count = int(os.environ.get("LOGOS_JINJA_CASES", count))
    draw, rendered, wrong = random.Random(0), 0, []
    for _ in range(count):
        source = make(draw)
        rendered += not isinstance(renderer.prompt(source, CONVERSATION), Refusal)
        found = renderer.disagreement(source, CONVERSATION)
        if found and not (isinstance(found[0], Refusal) and "does not implement" in found[0]):
            wrong.append((source, *found))
    assert sorted(wrong, key=lambda case: len(case[0]))[:5] == []
    assert rendered > count / 2


@pytest.mark.parametrize(
    "source",
    [
        "{{ strftime_now('%A %-d %B %Y, 100%% é%z') }}",
        "{{ tools | tojson(indent=2) }} {{ tools }} {{ documents }}",
        "{{ bos_token }} {{ unk_token }}",
        "{% for m in messages %}{{ tools }}{% endfor %}{% set tools = 1 %}",
        "{% set comma = joiner() %}{% for m in messages %}{{ comma() }}{{ loop.changed(m.role) }}"
        "{% endfor %}",
        "{% macro down(n) %}{% if n %}{{ n }}{{ down(n - 1) }}{% endif %}{% endmacro %}"
        "{{ down(50) }}",
        "{% if false %}{{ 1 | no_such_filter }}{% endif %}{{ 2 ** 100 }} {{ '<' + '>' | safe }}",
    ],
)
def test_a_template_agrees(renderer, source):
    assert not isinstance(renderer.prompt(source, CONVERSATIONS[9]), Refusal)
    assert renderer.disagreement(source, CONVERSATIONS[9]) is None


GROWS = (
    "{%% set ns = namespace(v=%s) %%}{%% for i in range(999) %%}{%% set ns.v = %s %%}{%% endfor %%}"
)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% include 'other' %}", "logosc does not implement the tag `include`"),
        ("{{ 'a b' | wordwrap(1) }}", "logosc does not implement the filter `wordwrap`"),
        ("{{ 'a'.swapcase() }}", "logosc does not implement `str.swapcase`"),
        ("{{ messages | select }}", "logosc does not implement printing a generator"),
        ("{{ 2 ** 200 }}", "logosc does not implement integers of more than 120 bits"),
        ("{% for x in [] %}{{ x | nothing }}{% endfor %}", "there is no filter `nothing`"),
        ("{{ messages.append(1) }}", "a template may not change a list with `append`"),
        ("{{ ''.__class__.mro }}", "a value of type str has no `__class__`"),
        ("{{ nothing.role }}", "`nothing` is undefined"),
        ("{{ raise_exception('No.') }}", "the template refuses this conversation: No."),
        ("{% if true %}", "expected `endif`, but found the end of the template"),
        ("{% break %}", "`break` is not in a loop"),
        ("{{ " + "(" * 9999 + ")" * 9999 + " }}", "tags and brackets are nested over 100 deep"),
        ("{{ 1" + " + 1" * 9999 + " }}", "an expression chains more than 400 operations"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "the template recurses more than 500"),
        (GROWS % ("'a'", "ns.v + ns.v"), "the template needs more than 256 MiB"),
        (GROWS % ("[]", "[ns.v]"), "lists and dicts are nested more than 100 deep"),
        ("{{ 1 ** 99999999999 }}", "the template takes more than 50000000 steps"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_gives_the_reason_and_the_line(renderer, source, message):
    refusal = renderer.prompt("one\r\n{# two\n #}" + source, CONVERSATION)
    assert isinstance(refusal, Refusal)
    assert f"chat_template.jinja: chat template, line 3: {message}" in refusal


def test_whole_templates_agree(renderer, root):
    folders = [root / "stdlib" / "chat", root / "tests" / "python" / "templates"]
    folders += [Path(name) for name in [os.environ.get("LOGOS_TEMPLATES")] if name]
    for folder in folders:
        files = sorted(folder.rglob("*.jinja"))
        assert files
        for file in files:
            for conversation in CONVERSATIONS:
                assert renderer.disagreement(file.read_bytes().decode(), conversation) is None, file
