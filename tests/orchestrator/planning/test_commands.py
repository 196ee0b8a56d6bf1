import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalesweep.model.work import CAMPAIGN_DIR, HEAD_NODE, LAUNCHER, OWN_DIR, PYTHON
from support.planning import plan_of, refusal, words

SWEEP = {"n": 2, "text": "a b", "empty": "", "xs": {"value": [1, "y z"]}}
TEXT = st.text("ab '\"\\$`(){}%#;|\n\r\té*~", min_size=1, max_size=8)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("{{ text }} -n={{ n * 2 }}", ["a b", "-n=4"]),
        ("{{ xs }}", ["1", "y z"]),
        ("{{ empty }} '{{ empty }}' ''", ["", ""]),
        ('"{{ \'x\' if n > 1 else "y" }} z"', ["x z"]),
        (
            "{% if n > 1 %}--size {{ text }} ''{% endif %} {% if n > 5 %}--big{% endif %}",
            ["--size", "a b", ""],
        ),
        ("{% for x in xs %}-x {{ x }} {% endfor %}", ["-x", "1", "-x", "y z"]),
        ("'a | b > $C' \\; a\\ b \\\n c", ["a | b > $C", ";", "a b", "c"]),
        ("'{\"n\":{{ n }}}' '${#a}' {% raw %}{{n}}{% endraw %}", ['{"n":2}', "${#a}", "{{n}}"]),
        ("{{ python }} {{ run_dir }}/x {{ head_node }}:1", [PYTHON, f"{OWN_DIR}/x", f"{HEAD_NODE}:1"]),
    ],
)
def test_words(arguments, expected):
    assert words(plan_of(f"prog {arguments}", sweep=SWEEP)) == [["prog", *expected]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(TEXT)
def test_a_value_is_never_syntax(value):
    plan = plan_of("prog {{ v }} '-{{ v }}' {% if v %}{{ v }}{% endif %}", sweep={"v": [value]})
    assert words(plan) == [["prog", value, f"-{value}", value]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("ab '\"\\$|{", max_size=5).filter(lambda word: "{{" not in word), max_size=4))
def test_quoting_is_the_shells(arguments):
    assert words(plan_of(shlex.join(["prog", *arguments]))) == [["prog", *arguments]]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(TEXT)
def test_a_value_in_setup_stays_text(value):
    line = "printf '%s\\0' {{ v }} \"<{{ v }}>\" '<{{ v }}>'"
    (rendered,) = plan_of(sweep={"v": [value]}, setup=[line]).runs[0].work.setup
    printed = subprocess.run(["bash", "-c", rendered], capture_output=True, check=True).stdout.decode()
    assert printed.split("\0") == [value, f"<{value}>", f"<{value}>", ""]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("prog | tee log", "`|` is shell syntax"),
        ("prog 2>err", "`>` is shell syntax"),
        ("prog < in", "stdin"),
        ("a && b", "`&&` is shell syntax"),
        ("prog $HOME/x", "Write `{{ env.HOME }}`"),
        ("A=1 prog", "Set it in `env = { A = ... }`"),
        ("cd x", "Put the line in `setup`"),
        ("prog 'open", "never closed"),
        ("prog {{ n", "never closed"),
        ("prog --xs={{ xs }}", "| join(',')"),
        ("prog {{ env.SURELY_NOT_SET }}", "`env.SURELY_NOT_SET` is not defined"),
        ("prog {{ env }}", "`env` is not a value"),
        ("prog {{ site.vars.data }}", "the site has no `data` under [vars]"),
        ("prog {{ site.account }}", "not set"),
        ("mpirun -n 2 prog", "the site's launcher is put in front"),
        ("sh -c '{{ launcher }} prog'", "inside a longer word"),
        ("{{ empty }}", "names no program"),
        (" ", "is empty"),
    ],
)
def test_errors(command, message):
    found = refusal(command, sweep=SWEEP, scaling={"ranks": [2]})
    assert found.startswith("run.command: ") and message in found


def test_the_launcher_goes_where_the_command_says():
    run = {"before": "{{ launcher }} warm", "after": ["tidy", "{{ '' }}"]}
    work = plan_of("time {{ launcher }} prog", scaling={"ranks": [2]}, run=run).runs[0].work
    assert (work.before, work.command) == (((LAUNCHER, "warm"),), ("time", LAUNCHER, "prog"))
    assert work.after == (("tidy",),)


def test_relative_programs_are_beside_the_campaign_unless_they_are_inputs(tmp_path):
    (tmp_path / "case").mkdir()
    (tmp_path / "case/Allrun").touch()
    (tmp_path / "in.txt").touch()

    def program(command, **settings):
        return words(plan_of(command, directory=tmp_path, **settings))[0][0]

    assert program("./solver", scaling={"ranks": [2]}) == f"{CAMPAIGN_DIR}/solver"
    assert program("../bin/solver") == f"{CAMPAIGN_DIR}/../bin/solver"
    assert program("./go.sh", inputs={"go.sh": {"text": "#!/bin/sh"}}) == "./go.sh"
    assert program("./Allrun", inputs={".": {"copy": "case"}}) == "./Allrun"
    assert program("./solver", inputs={".": {"copy": "case"}}) == f"{CAMPAIGN_DIR}/solver"
    assert program("./a.out", run={"before": "cc x.c"}) == "./a.out"
    assert plan_of(directory=tmp_path, run={"stdin": "in.txt"}).runs[0].work.stdin == f"{CAMPAIGN_DIR}/in.txt"
    assert "run.stdin" in refusal(directory=tmp_path, run={"stdin": "absent.txt"})
    assert "{{ campaign_dir }}/in.txt" in plan_of("cat in.txt", directory=tmp_path).notes[0]
