"""Real output of each program, against the (model-labelled) values expected of it."""

import csv

import pytest

from scalesweep.model.errors import ParseError
from scalesweep.tasks.parsers import parse_file
from support.tools import shared

CORPUS = shared("corpus")
with open(CORPUS / "EXPECTED.tsv") as table:
    EXPECTED = list(csv.DictReader(table, delimiter="\t"))
PARSER_OF = {entry["file"]: entry["parser"] for entry in EXPECTED}
REJECTED = sorted(entry["file"] for entry in EXPECTED if entry["field"] == "status")
GOOD = sorted(PARSER_OF.keys() - REJECTED)
WITH_END_LINE = ("hpl", "imb", "nccl", "hpcg", "lammps", "nastja")


@pytest.mark.parametrize("file", GOOD)
def test_a_good_file_gives_its_values(file):
    rows = parse_file(PARSER_OF[file], CORPUS / file)
    for entry in (entry for entry in EXPECTED if entry["file"] == file):
        where = dict(term.split("=") for term in entry["where"].split(",") if term)
        [row] = [row for row in rows if all(str(row[key]) == value for key, value in where.items())]
        assert row[entry["field"]] == (True if entry["value"] == "true" else float(entry["value"]))


@pytest.mark.parametrize(
    ("file", "status", "reason"),
    [
        ("babelstream/v3.4-validation-failed.txt", "invalid", "Validation failed on sum.*large arrays"),
        ("hpcc/cut-off.txt", "unparsed", "cut off"),
        ("hpcc/v1.5.0-success-0.txt", "invalid", "Success=0"),
        ("hpl/residual-failed.txt", "invalid", "FAILED"),
        ("imb/alltoall-cut-off.txt", "unparsed", "cut off"),
        ("lammps/2021-lost-atoms.txt", "invalid", "Lost atoms"),
        ("nastja/missing-include.out", "unparsed", "Can not open config include"),
        ("osu/v7.4-validation-failed.txt", "invalid", "Fail"),
        ("rocshmem/2025-cut-mid-row.txt", "unparsed", "cut off"),
        ("rvs-pqt/pqt-no-peers.txt", "invalid", "No peers found"),
    ],
)
def test_a_bad_file_is_refused_with_its_reason(file, status, reason):
    assert file in REJECTED
    with pytest.raises(ParseError, match=reason) as refusal:
        parse_file(PARSER_OF[file], CORPUS / file)
    assert refusal.value.status == status


def each_line(template):
    return lambda text: "".join(template.format(line) for line in text.splitlines()).encode()


DISGUISES = {
    "crlf": each_line("{}\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "colour": each_line("\x1b[1;32m{}\x1b[0m\n"),
    "srun -l": each_line("  0: {}\n"),
    "mpiexec -l": each_line("[0] {}\n"),
    "open mpi 4": each_line("[1,0]<stdout>:{}\n"),
    "open mpi 5": each_line("[prterun-node1-77@1,0]<stdout>: {}\n"),
    "no last line end": lambda text: text.rstrip().encode(),
    "launcher noise": lambda text: (
        f"srun: job 7 queued and waiting for resources\n{text}\n[node1:42] 3 more processes have sent help\n"
    ).encode(),
}


@pytest.mark.parametrize("file", GOOD)
def test_the_way_a_file_was_captured_changes_nothing(file, tmp_path):
    clean = parse_file(PARSER_OF[file], CORPUS / file)
    text = (CORPUS / file).read_text().replace("[1,0]<stdout>:", "")
    for name, disguise in DISGUISES.items():
        if name != "launcher noise" or not file.endswith(".dat"):
            (tmp_path / "out").write_bytes(disguise(text))
            assert parse_file(PARSER_OF[file], tmp_path / "out") == clean, name


@pytest.mark.parametrize("file", GOOD)
def test_a_cut_anywhere_never_gives_a_wrong_number(file, tmp_path):
    parser, content = PARSER_OF[file], (CORPUS / file).read_bytes()
    whole = parse_file(parser, CORPUS / file)
    size = len(content)
    for length in {*range(0, size, size // 60 + 1), *range(max(0, size - 90), size)}:
        (tmp_path / "out").write_bytes(content[:length])
        try:
            rows = parse_file(parser, tmp_path / "out")
        except ParseError:
            continue
        if parser in WITH_END_LINE and not file.endswith(".dat"):
            assert rows == whole, length
        else:  # a cut between two rows cannot be seen
            assert all(row.items() <= full.items() for row, full in zip(rows, whole, strict=False)), length
