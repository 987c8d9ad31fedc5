"""Seeded random Jinja: expressions, statements, and white space around tags."""

import random

VARIABLES = {
    "word": "  Straße ΟΔΟΣ İ ǆ, it's\u00a0a-b_c\n",
    "count": 3,
    "table": {"b": 2, "items": [1, "é"], "A": None, "c": {"d": -0.5}},
    "rows": [{"n": 2, "s": "b"}, {"n": 1, "s": "B", "x": True}, {"n": 2, "s": "a"}],
}
ATOMS = {
    "text": [
        "word",
        "''",
        "'a'",
        "' '",
        "'a,b,,c'",
        "'Hello wORLD'",
        "'x\\ny\\r\\n\\nz\\n'",
        "'世界😀'",
        "'<a & \"b\">'",
        "'\\x1f\\u200b\\t\\\\\\101\\q'",
        "'12'",
        "' -1_0.5e1 '",
        "'a' \"b\"",
    ],
    "number": ["0", "1", "2", "-1", "-7", "count", "2.5", "-0.0", "1e16", "1e-5", "1_0", "true"],
    "list": ["[]", "[3, 1, 2]", "['b', 'A', 'a']", "(1, 'a')", "(2,)", "rows", "range(4)"],
    "dict": ["table", "{}", "{1: 2, 'a': [none]}", "rows[1]", "dict(z=1, y='é')"],
    "other": ["none", "missing", "false", "table.nothing"],
}
# T, N, L and D stand for an expression of each type, and X for one of any type.
FORMS = {
    "text": """T + T; X ~ X; T * N; T[N]; S[I:]; S[:I]; S[I:I:I]; S[::-1]; X | string; X | trim
        T.strip(T); T.lstrip(); T.rstrip(T); T.upper(); X | lower; T.title(); X | title
        X | capitalize; T.replace(T, T); X | replace(T, X, N); T.join(L); L | join(T)
        X | tojson; X | tojson(indent=I); X | tojson(ensure_ascii=true, sort_keys=true)
        T | indent(N, X, X); X | tojson(separators=(',', ':')); '%s and %r' % (X, X)
        '%5s|%-4d|%.2f' | format(X, N, N); '{} {{}} {a}'.format(X, a=X)
        '{:>4}|{:03d}|{:.1f}'.format(T, N, N); X | e; X | safe; T.removeprefix(T)
        T.removesuffix(T); T.zfill(N); T | center(9); T.ljust(5, '.'); T | reverse
        T | truncate(5, X, '.', 0); rows | join(T, attribute='s'); X | default(T)
        X | d(T, true)""",
    "number": """N + N; N - N; N * N; N / N; N // N; N % N; N ** 2; -N; X | length; X | int
        X | float; N | abs; N | round; N | round(1, 'floor'); T.find(T); T.rfind(T); T.count(T)
        T.find('a', N); L.index(X); L.count(X); L | sum; L | min; L | max
        rows | sum(attribute='n')""",
    "list": """L + L; L * N; ((L) | list)[I:]; rows[I:I:I]; [X, X]; (X, X); X | list; T.split()
        T.split(T); T.rsplit(T, N); T.split(none, N); T.rsplit(maxsplit=1); T.splitlines()
        T.partition(T); T.rpartition(T); D.items(); D.keys(); D.values(); D | items | list
        D | dictsort; L | sort; D | dictsort(true, 'value', X)
        rows | sort(attribute='n,s', reverse=X); L | unique | list; L | reverse | list
        L | map('string') | list; L | map(attribute='x', default=N) | list; L | select | list
        L | reject('odd') | list; L | selectattr('n', 'eq', N) | list
        L | rejectattr('x', 'defined') | list; L | select('in', X) | list; range(N, N, N) | list""",
    "dict": "{T: X, N: X}; dict(D, b=X); D.copy()",
    "other": """X == X; X != X; N < N <= N; T > T; L >= L; X in X; X not in L; not X; X and X
        X or X; X if X else X; X if X; D[T]; D.b; D.get(X); D.get(T, X); L[N]; L.0; X.a
        X | first; X | last; X is string; X is mapping; X is iterable; X is sequence
        X is number; X is not none; X is defined; X is integer; X is boolean; X is callable
        X is true; X is lower; X is upper; N is even; N is divisibleby N; X is sameas false
        T.startswith(T); T.endswith((T, T)); T.isdigit(); T.isalpha(); T.isspace()
        X.items is defined; X['pop'] is defined; X.title is defined; not (L | list | select)
        namespace(a=X).a""",
}
TYPES = {"T": "text", "N": "number", "L": "list", "D": "dict"}

# B is a block, E an expression, V a variable, and C a condition.
STATEMENTS = [
    "{{ V }}",
    "{{ V }},",
    "{{ E }}",
    "{% set V = E %}",
    "{% set V = V ~ 'x' %}",
    "{% set V, V = 1, 2 %}",
    "{% set ns.n = ns.n + 1 %}",
    "{{ ns.n }}",
    "{% set V %}B{% endset %}",
    "{% set V | upper %}B{% endset %}",
    "{% filter trim | upper %}B{% endfilter %}",
    "{% if C %}B{% endif %}",
    "{% if C %}B{% elif C %}B{% else %}B{% endif %}",
    "{% for V in [1, 2, 3] %}B{{ loop.index }}{{ loop.previtem }}{% endfor %}",
    "{% for V in 'abc' if C %}B{{ loop.last }}{{ loop.revindex }}{% else %}B{% endfor %}",
    "{% for V in range(3) if C %}{% set ns.n = ns.n + 1 %}B{% endfor %}",
    "{% for V in 'ab' %}B{% if C %}{% break %}{% endif %}"
    "{{ loop.cycle(1, 2) }}{% else %}B{% endfor %}",
    "{% for V, V in table.items() %}{% if C %}{% continue %}{% endif %}B{% endfor %}",
    "{% for V in [[1, [2]], 2] recursive %}{{ loop.depth }}"
    "{{ loop(V) if V is sequence and V is not string and loop.depth < 3 }}{% endfor %}",
    "{% with V = V %}B{% endwith %}",
    "{% generation %}B{% endgeneration %}",
    "{% macro f(a, count=V) %}B{% endmacro %}B{{ f(1) }}{{ f(count=2) }}",
    "{% macro g() %}{{ varargs }}{{ kwargs }}{{ caller(1) }}{% endmacro %}"
    "{% call(V) g(1, *[2], k=3, **{'j': 4}) %}B{% endcall %}",
    "{% set once = 'abc' | map('upper') %}{{ once | first }}{{ once | list }}{{ once | list }}",
]
CONDITIONS = ["V", "not V", "V is defined", "ns.n < 2", "ns.n is odd", "true", "false"]


def filled(pattern, makers):
    """`pattern`, with each lone capital letter replaced by what its maker gives."""
    padded = f" {pattern} "
    return "".join(
        makers[letter]()
        if letter in makers and not (before + after).strip("_").isalpha()
        else letter
        for before, letter, after in zip(padded, pattern, padded[2:], strict=False)
    )


def expression(draw: random.Random, depth, kind=None):
    # A few operands have the wrong type, which both sides must refuse or treat alike.
    if kind is None or draw.random() < 0.08:
        kind = draw.choice(list(ATOMS))
    if depth == 0 or draw.random() < 0.15:
        return draw.choice(ATOMS[kind])

    def operand(wanted):
        text = expression(draw, draw.randrange(depth), wanted)
        return text if draw.random() < 0.3 else f"({text})"

    makers = {letter: lambda letter=letter: operand(TYPES.get(letter)) for letter in "TNLDX"}
    # jinja2 hides the fault in a slice of constants, so I is always an integer and S a string.
    makers["I"] = lambda: str(draw.randint(-4, 4))
    makers["S"] = lambda: f"(({operand('text')}) | string)"
    return filled(draw.choice(FORMS[kind].replace("\n", ";").split(";")).strip(), makers)


def expression_template(draw):
    return "{{ " + expression(draw, 3) + " }}"


def block(draw, depth):
    makers = {
        "B": lambda: block(draw, depth - 1),
        "E": lambda: expression(draw, 0),
        "V": lambda: draw.choice(["a", "b", "count"]),
        "C": lambda: filled(draw.choice(CONDITIONS), makers),
    }
    choices = STATEMENTS if depth > 0 else STATEMENTS[:8]
    return "".join(filled(draw.choice(choices), makers) for _ in range(draw.randint(1, 3)))


def statement_template(draw):
    return "{% set ns = namespace(n=0) %}" + block(draw, 2)


def spacing_template(draw):
    def space():
        pieces = ["", " ", "\t", "\n", "\r\n", "\r", "\u00a0", "\ufeff", "x", "}}", "{ "]
        return "".join(draw.choices(pieces, k=draw.randrange(4)))

    def tag(text, marks="%%"):
        before, after = draw.choices(["", "", "-", "+"], k=2)
        return f"{space()}{{{marks[0]}{before} {text} {after}{marks[1]}}}{space()}"

    def piece():
        return draw.choice(
            [
                tag("if true") + tag("endif"),
                tag("{{ note }}", "##"),
                tag("{'a': {'b': '%} }}\r\n'}}", "{}"),
                tag("raw") + "{{ x }}" + tag("endraw"),
            ]
        )

    return piece() + piece()
