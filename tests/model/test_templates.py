import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalesweep.model.errors import InputError
from scalesweep.model.templates import Template
from scalesweep.model.values import LimitError

SCOPE = {"n": 8, "name": "a b", "xs": [1, 2], "table": {"items": 3, "k": "v"}, "on": True, "raw": "{{ n }}"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ n }}", 8),
        ("{{ xs + [n] }}", [1, 2, 8]),
        (" {{ n }}", " 8"),
        ("{{ floor(sqrt(n)) + ceil(log2(n)) }}", 5),
        ("x={{ on }} {{ [on, name] }}", 'x=true [true, "a b"]'),
        ("{{ xs | join('x') }}", "1x2"),
        ("{{ xs | map('string') | select('ne', '1') }}", ["2"]),
        ("{{ range(3) }}", [0, 1, 2]),
        ("{{ table.items }}{{ table['k'] }}{{ table.get('z', 0) }}", "3v0"),
        ("{{ '%03d' % n }}-{{ '{:.1f}'.format(n) }}-{{ name.split()[1].upper() }}", "008-8.0-B"),
        ("{{ absent | default(n) }}", 8),
        ("{{ 'x' if not on }}", ""),
        ("{% for x in xs %}{{ loop.index }}:{{ x > 1 }} {% endfor %}", "1:false 2:true "),
        ("{% set a, b = xs %}{{ b }}\n", "2\n"),
        ("{{ raw }}!", "{{ n }}!"),
        ("${#array} {{ n }}", "${#array} 8"),
        ("{{ n }}" * 40, "8" * 40),
    ],
)
def test_values(source, expected):
    value = Template(source, "key").value(SCOPE)
    assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(
    "source",
    [
        "{{ 9**9**9 }}",
        "{{ (2**100) * (2**100) }}",
        "{{ 'a' * 10**10 }}",
        "{{ 10**9 * [0] }}",
        "{{ range(10**12) }}",
        "{{ '%999999999d' % 1 }}",
        "{{ '{:{}}'.format(1, 10**9) }}",
        "{{ 1 | round(-10**9) }}",
        "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
        "{{ range(99999) | join('b' * 99999) }}",
        "{{ subsets(range(40)) }}",
        "{{ subsets(range(99999), 50000) }}",
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
        "{% for i in range(99999) %}" + "x" * 999 + "{% endfor %}",
        "{% set a = 'aaaa' %}" + "{% set a = a ~ a %}" * 40,
        "{% set a = [1] %}" + "{% set a = [a, a, a, a] %}" * 25,
        "{{ " + "(" * 900 + "1" + ")" * 900 + " }}",
        "{{ n }}" * 20_000,
    ],
    ids=lambda source: source[:50],
)
def test_runaway_templates_are_refused(source):
    with pytest.raises(LimitError, match=r"^key: "):
        Template(source, "key").value(SCOPE)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ name.__class__ }}", "there is no `__class__`"),
        ("{{ sqrt.__globals__ }}", "there is no `__globals__`"),
        ("{{ xs.append(1) }}", "there is no `append`"),
        ("{% include 'other' %}", "has a statement other than"),
        ("{{ xs | random }}", "unknown filter `random`"),
        ("{{ '\\ue000' }}", "reserved character"),
        ("{{ 1 / (n - 8) }}", "fails with n = 8: division by zero"),
        ("{{ table.kk }}", "Did you mean 'k'"),
        ("{{ n + }}", "is not a valid template"),
        ("a{{ none }}", "a value that is not set"),
    ],
)
def test_errors(source, message):
    with pytest.raises(InputError, match=f"^key: .*{message}"):
        Template(source, "key").value(SCOPE)


TOKENS = """n name xs table on none 0 -1 2.5 'a' '%s' ( ) [ ] { } , : . | + - * ** / // % ~ == < in is not and
if else sqrt log2 range sample subsets sum round join map first sort format default items defined self"""


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(TOKENS.split()), min_size=1, max_size=7))
def test_any_expression_gives_text_or_our_error(tokens):
    try:
        text = Template("{{ " + " ".join(tokens) + " }}", "key").text(SCOPE)
    except InputError as error:
        assert error.key == "key"
    else:
        assert isinstance(text, str)
