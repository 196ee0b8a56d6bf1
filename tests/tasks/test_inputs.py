import json
import os
import tomllib

import pytest

from scalesweep.model.work import CAMPAIGN_DIR, OWN_DIR
from scalesweep.tasks.inputs import write_inputs
from support.planning import plan_of, refusal


@pytest.fixture
def write(tmp_path):
    """Plans the inputs and writes them, twice, into a run's folder under the campaign's."""
    folder = tmp_path / 'results/a "b"/runs/1'

    def place(text):
        return text.replace(CAMPAIGN_DIR, str(tmp_path)).replace(OWN_DIR, str(folder))

    def write(inputs):
        plan = plan_of(directory=tmp_path, inputs=inputs, scaling={"ranks": [2], "domain": [8, 8]})
        for _ in range(2):
            write_inputs(plan.runs[0].work.inputs, folder, place)
        return folder

    return write


def test_json_with_comments_is_written_strict(tmp_path, write):
    original = (
        '{ // remark\n "Grid": {"count": [1], "url": "http://a/*b*/"}, /* x */ "a.b": 1, "l": [{"v": 0},],}'
    )
    (tmp_path / "a.json").write_text(original, encoding="utf-16")
    changes = {
        "Grid": {"count": "{{ blocks }}"},
        "a.b": ["{{ ranks }}"],
        "l[0].v": True,
        "out": "{{ run_dir }}",
    }
    folder = write({"config": {"template": "a.json", "set": changes}})
    assert json.loads((folder / "config").read_text()) == {
        "Grid": {"count": [1, 2], "url": "http://a/*b*/"},
        "a.b": [2],
        "l": [{"v": True}],
        "out": str(folder),
    }


def test_yaml_keeps_the_spelling_of_what_is_not_patched(write):
    text = "on: no\ntol: 1e-6\nmode: '010'\na: &x\n  n: 1\nb: *x\nc: !Ref [1]\n"
    folder = write({"a.yml": {"text": text, "set": {"a.n": "{{ ranks }}", "name": "yes"}}})
    expected = "on: no\ntol: 1e-6\nmode: '010'\na:\n  n: 2\nb:\n  n: 1\nc: !Ref [1]\nname: 'yes'\n"
    assert (folder / "a.yml").read_text() == expected


def test_toml(write):
    folder = write({"a.toml": {"text": "[grid]\nn = 1\nm = 3", "set": {"grid.n": "{{ block_size }}"}}})
    assert tomllib.loads((folder / "a.toml").read_text()) == {"grid": {"n": [8, 4], "m": 3}}


def test_other_text_is_rendered_and_a_script_can_run(tmp_path, write):
    (tmp_path / "go.in").write_bytes(b"\xef\xbb\xbf#!/bin/sh\r\necho {{ ranks }}{# remark #}\r\n")
    script = write({"bin/go-{{ ranks }}": {"template": "go.in"}}) / "bin/go-2"
    assert script.read_bytes() == b"#!/bin/sh\necho 2\n" and os.access(script, os.X_OK)


@pytest.mark.parametrize("kind", ["link", "copy"])
def test_an_overlay_never_reaches_the_original(tmp_path, write, kind):
    case = tmp_path / "case"
    (case / "system").mkdir(parents=True)
    for name in ("system/dict", "system/other", "stdout"):
        (case / name).write_text("original")
    (case / "system/loop").symlink_to(case)
    (case / "alias").symlink_to(case / "system")
    folder = write({"system/dict": {"text": "new"}, "alias/other": {"text": "new"}, ".": {kind: "case"}})
    assert (folder / "system/dict").read_text() == (folder / "alias/other").read_text() == "new"
    assert (case / "system/dict").read_text() == (case / "system/other").read_text() == "original"
    assert (folder / "system/other").is_symlink() == (kind == "link")
    assert not (folder / "system").is_symlink() and not (folder / "stdout").exists()


def test_the_campaigns_folder_is_copied_without_the_results(tmp_path, write):
    (tmp_path / "data").write_text("x")
    assert [path.name for path in write({".": {"copy": "."}}).iterdir()] == ["data"]


DOCUMENT = '{"Geometry": {"blockcount": 1}, "list": [1]}'


def test_a_numbered_sibling_is_a_new_key(write):
    folder = write({"a.json": {"text": '{"layer_10": 1}', "set": {"layer_11": 2}}})
    assert json.loads((folder / "a.json").read_text()) == {"layer_10": 1, "layer_11": 2}


@pytest.mark.parametrize(
    ("name", "entry", "message"),
    [
        ("a.json", {"text": DOCUMENT, "set": {"Geometry.blockcuont": 1}}, "Did you mean 'blockcount'?"),
        ("a.json", {"text": DOCUMENT, "set": {"Geometry.BlockCount": 1}}, "Did you mean 'blockcount'?"),
        ("a.json", {"text": DOCUMENT, "set": {"Geometri.x": 1}}, "Did you mean 'Geometry'?"),
        ("a.json", {"text": DOCUMENT, "set": {"list.3": 1}}, "that list has 1 items"),
        (
            "a.json",
            {"text": '{\n"a" 1}', "set": {"a": 1}},
            "is not valid JSON: Expecting ':' delimiter: line 2",
        ),
        ("a.yaml", {"text": "a: [", "set": {"a": 1}}, "is not valid YAML"),
        ("a.yaml", {"text": "a: &a [*a]", "set": {"a": 1}}, "nested too deeply"),
        ("a.txt", {"text": "a", "set": {"a": 1}}, "patches only files that end in"),
        ("a", {"text": "{{ rnks }}"}, "inputs.a.text: unknown name `rnks`"),
        ("a", {"text": "{{ head_node }}"}, "not known until the job runs"),
        ("a.json", {"text": "{}", "set": {"a": "{{ head_node }}"}}, "not known until the job runs"),
        ("a", {"template": "mesh.h"}, "does not exist. Did you mean 'mesh.h5'?"),
        ("a", {"link": "absent"}, "does not exist"),
        (".", {"copy": "mesh.h5"}, "is not a folder"),
        ("../a", {"text": ""}, "is not inside the working folder"),
        ("/tmp/a", {"text": ""}, "is not inside the working folder"),
        ("{{ '..' }}/a", {"text": ""}, "is not inside the working folder"),
        ("./record.json", {"text": ""}, "scalesweep's own files"),
        (".scalesweep-job", {"text": ""}, "scalesweep's own files"),
    ],
)
def test_errors_at_plan_time(tmp_path, name, entry, message):
    (tmp_path / "mesh.h5").touch()
    assert message in refusal(directory=tmp_path, inputs={name: entry})
