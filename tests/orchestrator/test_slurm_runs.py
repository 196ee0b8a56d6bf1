"""Campaigns on real SLURM, when nothing goes wrong with the machine."""

import itertools
import json
import os
import re
import signal
import stat
import subprocess
from pathlib import Path

import psutil
import pytest

import scalesweep as ss
from scalesweep.cli import main
from scalesweep.job_scripts import write_scripts
from support.ledger import Ledger, cli, executable, records
from support.slurm import wait_until
from support.tools import ROOT, require

SHOW = """#!/bin/sh
echo "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" >>places; printf %s "$1" >seen; sleep "${2:-0}"; echo time=1
echo "$MKL_NUM_THREADS$OPENBLAS_NUM_THREADS$MALLOC_TRIM_THRESHOLD_" >from-dask
"""
AWKWARD = ["two 'words' \"$(touch pwned)\"\n100% ../größe", ":"]


def campaign(folder, command="./show x", run=None, **keys):
    executable(folder / "show", SHOW)
    keys = {"repeats": 1, "metrics": {"time": ss.Metric(regex=r"time=(\S+)")}} | keys
    run = ss.Run(command=command, **{"time_limit": "2m"} | (run or {}))
    return ss.Campaign(name="test", directory=folder, run=run, **keys)


def jobs_of(slurm, out):
    token = json.loads((out / "study.json").read_text())["token"]
    return [job for job in slurm.squeue("--states=all") if token in job["Name"]]


def places(out, record):
    return (out / "runs" / record["id"] / "places").read_text().splitlines()


def test_the_lbm_example_runs_through_a_worker_job_and_on_two_nodes(slurm, tmp_path):
    site = slurm.site_file(tmp_path, cores_per_node=1)
    done = cli(
        "run",
        ROOT / "examples/lbm.toml",
        "--site",
        site,
        "--out",
        tmp_path / "out",
        "--set",
        "repeats=1",
        "--set",
        "domain=[32, 32, 32]",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (ss.open_results(tmp_path / "out").mlups.sel(ranks=2) > 0).sum() == 3
    (build, *_), runs = records(tmp_path / "out", "builds"), records(tmp_path / "out")
    wide = next(run for run in runs if run["params"]["ranks"] == 2)
    assert wide["nodes"] == ["cpu1", "cpu2"]
    assert wait_until(lambda: slurm.sacct("-j", wide["job_id"]), 30)
    assert slurm.sacct("-j", wide["job_id"])[0]["NNodes"] == "2"
    assert slurm.sacct("-j", build["job_id"])[0]["JobName"].startswith("scalesweep-worker")
    assert wait_until(lambda: not slurm.squeue(), 30)


def test_the_lammps_example_gives_loop_times(slurm, tmp_path):
    require("lmp")
    ds = ss.run(ss.load(ROOT / "examples/lammps.toml", ["repeats=1"]), slurm.site(workers="local"), tmp_path)
    assert (ds.time.sel(ranks=2) > 0).sum() == 3 and ds.time.sel(ranks=1, decomposition="1x1x1") > 0


def test_batch_jobs_are_right_sized_and_follow_tiers(slurm, tmp_path):
    site = slurm.site(partition="booster", tiers=[{"when": "nodes > 1", "directives": {"comment": "wide"}}])
    scaling = ss.Scaling(gpus=[2, 6])
    made = campaign(
        tmp_path, "./show {{ text }}", {"exclusive": False}, scaling=scaling, sweep={"text": AWKWARD}
    )
    out = tmp_path / "it's 100% %j"
    assert (ss.run(made, site, out).status == "ok").all()
    for run in records(out):
        job, nodes = (
            slurm.run("scontrol", "show", "job", run["job_id"]),
            [p.split()[0] for p in places(out, run)],
        )
        wide = run["params"]["gpus"] == 6
        assert f"gpu:{3 if wide else 2}" in job and ("Comment=wide" in job) == wide and "Requeue=0" in job
        assert (out / "runs" / run["id"] / "from-dask").read_text() == "\n"
        assert sorted(map(nodes.count, set(nodes))) == ([3, 3] if wide else [2])
        assert (out / "runs" / run["id"] / "seen").read_text() == run["params"]["text"]


def test_packed_steps_share_one_allocation_on_separate_gpus(slurm, tmp_path):
    site = slurm.site(partition="booster", placement="packed", allocation_nodes=2)
    keys = {
        "scaling": ss.Scaling(gpus=[1, 8]),
        "sweep": {"text": AWKWARD},
        "where": "gpus == 1 or text == ':'",
    }
    made = campaign(tmp_path, "./show {{ text }}", {"exclusive": False}, **keys)
    with ss.Session(site) as session:
        ds = session.submit(made, tmp_path / "out", canary=False).result()
        together = campaign(
            tmp_path, "./show x 6", {"exclusive": False}, scaling=ss.Scaling(gpus=[1]), repeats=8
        )
        session.submit(together, tmp_path / "eight", canary=False).result()
    assert (ds.status == "ok").sum() == 3 and len({run["job_id"] for run in records(tmp_path / "out")}) == 1
    for run in records(tmp_path / "out"):
        assert (tmp_path / "out/runs" / run["id"] / "seen").read_text() == run["params"]["text"]
    assert len({places(tmp_path / "eight", run)[0] for run in records(tmp_path / "eight")}) == 8


@pytest.mark.slow
def test_no_packed_run_starts_that_could_outlast_its_allocation(slurm, tmp_path):
    site = slurm.site(placement="packed", workers={"walltime": "00:02:00"})
    made = campaign(tmp_path, "./show x 25", {"time_limit": "70s"}, repeats=3)
    assert (ss.run(made, site, tmp_path / "out").status == "ok").all()
    runs = records(tmp_path / "out")
    assert len({run["job_id"] for run in runs}) > 1
    assert all(len(places(tmp_path / "out", run)) == 1 and not run["faults"] for run in runs)


def test_a_build_with_a_shape_is_a_job_and_max_jobs_holds(slurm, tmp_path):
    build = {"mesh": ss.Build(command="sh -c 'echo $SLURM_PROCID >>mesh'", ranks=2, time_limit="1m")}
    made = campaign(tmp_path, "./show {{ build.mesh }} 1", {"exclusive": False}, build=build, repeats=4)
    ss.run(made, slurm.site(workers="local", max_jobs=2), tmp_path / "out", canary=False)
    (mesh,) = (tmp_path / "out").glob("builds/*/mesh")
    assert sorted(mesh.read_text().split()) == ["0", "1"] and len(jobs_of(slurm, tmp_path / "out")) == 5
    runs = records(tmp_path / "out")
    assert max(sum(r["submitted"] <= run["submitted"] < r["ended"] for r in runs) for run in runs) == 2


def test_a_typo_costs_one_smallest_job(slurm, tmp_path):
    scaling = {"ranks": [16, 1, 2]}
    ledger = Ledger(tmp_path, run={"command": "./porgram"}, scaling=scaling, repeats=2)
    done = cli(*ledger.arguments("--site", slurm.site_file(tmp_path)))
    assert done.returncode == 1 and "canary" in done.stderr and "--no-canary" in done.stderr
    (only,) = ledger.records()
    assert only["params"]["ranks"] == 1 and "porgram" in only["stderr_tail"]
    assert len(jobs_of(slurm, ledger.out)) == 1


def test_the_canary_moves_up_from_a_timeout_and_then_tries_two_nodes(slurm, tmp_path):
    command = "sh -c 'case $0 in 1) sleep 60;; 16) exit 1;; esac; echo time=1' {{ ranks }}"
    limit = {"time_limit": "{{ '2s' if ranks == 1 else '2m' }}"}
    made = campaign(tmp_path, command, limit, scaling=ss.Scaling(ranks=[1, 2, 4, 16]))
    ds = ss.run(made, slurm.site(workers="local"), tmp_path / "out")
    assert ds.status.values.ravel().tolist() == ["timeout", "ok", "pending", "failed"]


@pytest.mark.parametrize(
    ("site", "run", "message"),
    [
        ({"account": "nobody"}, {}, "Invalid account"),
        ({}, {"time_limit": "25h"}, "time"),
        ({"workers": {"queue": "absent"}}, {}, "workers' job"),
        ({"workers": {"corse": 2}}, {}, "corse"),
        ({"placement": "packed"}, {"time_limit": "1h"}, "too much for an allocation"),
    ],
)
def test_jobs_that_could_never_run_are_refused_before_any_is_submitted(slurm, tmp_path, site, run, message):
    before = slurm.squeue("--states=all")
    with pytest.raises(ss.InputError, match=message):
        ss.run(campaign(tmp_path, run=run), slurm.site(**site), tmp_path / "out")
    assert len(slurm.squeue("--states=all")) <= len(before)


def test_the_budget_counts_live_jobs_as_billed_and_the_worker(slurm, tmp_path):
    # A job bills 8 cores for an hour and the worker 2 for half of one: room for one job at a time.
    ledger = Ledger(tmp_path, run={"time_limit": "1h"})
    with ss.Session(slurm.site()) as session:
        with pytest.raises(ss.InputError, match="a job that may cost 8 and a worker that may cost 1"):
            session.submit(ledger.campaign, ledger.out, budget=8.5)
        session.submit(ledger.campaign, ledger.out, budget=16.5, canary=False).result()
    runs = sorted(ledger.records(), key=lambda run: run["submitted"])
    assert [run["status"] for run in runs] == ["ok"] * 3
    assert all(first["ended"] < second["submitted"] for first, second in itertools.pairwise(runs))
    assert json.loads((ledger.out / "study.json").read_text())["worker_hours"] > 0


def test_max_queue_wait_gives_up_on_one_job_and_spares_the_rest(slurm, tmp_path):
    stranger = slurm.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").strip()
    tiers = [{"when": "n == 2", "directives": {"hold": True}}]
    ledger = Ledger(tmp_path, runs=2)
    site = slurm.site(workers="local", tiers=tiers, max_queue_wait=10)
    ds = ss.run(ledger.campaign, site, ledger.out, canary=False)
    assert (
        ds.status.values.ravel().tolist() == ["ok", "cancelled"] and "JobHeldUser" in ds.reason.values[1, 0]
    )
    assert [job["JobID"] for job in slurm.squeue()] == [stranger]


@pytest.mark.parametrize(
    ("prologue", "words"),
    [("echo no such module >&2; exit 1", "FAILED.*no such module"), ("sleep 200", "RUNNING")],
)
def test_a_worker_that_never_connects_is_reported(slurm, tmp_path, prologue, words):
    workers = {"queue": "service", "job_script_prologue": [prologue]}
    with ss.Session(slurm.site(workers=workers, worker_timeout=4, retries=1)) as session:
        study = session.submit(campaign(tmp_path, repeats=2), tmp_path / "out")
        assert (study.result(timeout=100).status == "pending").all()
    assert re.search(f'(?s){words}.*workers = "local"', study.progress().halted)
    assert wait_until(lambda: not slurm.squeue(), 30)


def test_waiting_holds_no_worker_and_all_that_listens_is_private(slurm, tmp_path):
    ledger = Ledger(tmp_path)
    earlier = set(psutil.Process().net_connections())  # such as MPI's, if another test started it here
    with ss.Session(slurm.site(directives={"hold": True})) as session:
        study = session.submit(ledger.campaign, ledger.out, canary=False)
        assert wait_until(lambda: len(session.client.nthreads()) == 2, 100)
        sockets = [*set(psutil.Process().net_connections()) - earlier, *_worker_sockets(session)]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        assert all(address.startswith("tls://") for address in session.client.nthreads())
        (keys,) = Path(os.environ["XDG_CACHE_HOME"]).glob(f"scalesweep/workers-*-{os.getpid()}.*")
        assert stat.S_IMODE(keys.stat().st_mode) == 0o700

        assert wait_until(lambda: [job["Reason"] for job in slurm.squeue()] == ["JobHeldUser"] * 3, 60)
        assert wait_until(lambda: {note.reason for note in study.progress().live} == {"JobHeldUser"})
        slurm.run("scontrol", "release", ",".join(job["JobID"] for job in slurm.squeue()))
        assert (study.result().status == "ok").all()
    assert not keys.exists()


def _worker_sockets(session):
    pids = set(session.client.run(os.getpid).values()) - {os.getpid()}
    return [socket for pid in pids for socket in psutil.Process(pid).net_connections()]


def test_notices_from_sbatch_and_leaked_variables_do_no_harm(slurm, tmp_path, monkeypatch):
    notice = "echo 'Project 4711 has 12 hours left'; echo 'sbatch: maintenance on 1 May' >&2"
    executable(
        tmp_path / "bin/sbatch", f'#!/bin/sh\n{notice}\n{require("sbatch")} "$@" && echo "call 555 0100"\n'
    )
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    with monkeypatch.context() as leak:
        for name, value in {
            "SBATCH_PARTITION": "x",
            "SQUEUE_STATES": "CD",
            "SLURM_MEM_PER_NODE": "9",
        }.items():
            leak.setenv(name, value)
        ds = ss.run(campaign(tmp_path, scaling=ss.Scaling(ranks=[2])), slurm.site(), tmp_path / "out")
    assert ds.status.item() == "ok"
    assert [job["JobID"] for job in jobs_of(slurm, tmp_path / "out")] == [
        records(tmp_path / "out")[0]["job_id"]
    ]


def test_ctrl_c_leaves_jobs_queued_and_cancel_ends_only_those(slurm, tmp_path, capsys):
    stranger = slurm.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").strip()
    ledger = Ledger(tmp_path)
    ledger.hold()
    with ledger.driver("--site", slurm.site_file(tmp_path, workers="local"), "--no-canary") as driver:
        ledger.await_starts(2)
        assert wait_until(lambda: sum(bool(run["job_id"]) for run in ledger.records()) == 3)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 130
    assert "3 still queued or running" in ledger.said() and "scalesweep cancel" in ledger.said()
    assert all(run["job_id"] in ledger.said() for run in ledger.records())
    main(["status", str(ledger.out), "--json"])
    assert json.loads(capsys.readouterr().out)["counts"] == {"running": 2, "queued": 1}
    assert "Give the same --site" in cli(*ledger.arguments()).stderr
    assert main(["cancel", str(ledger.out)]) == 0
    assert {run["status"] for run in ledger.records()} == {"cancelled"}
    assert wait_until(lambda: [job["JobID"] for job in slurm.squeue()] == [stranger], 30)


def test_a_detached_driver_can_be_a_job(slurm, tmp_path, capsys):
    ledger = Ledger(tmp_path, runs=1)
    site = slurm.site_file(tmp_path, detach="batch")
    arguments = list(map(str, ledger.arguments("--site", site, "--detach")))
    assert main(arguments) == 0 and "SLURM job" in capsys.readouterr().out
    assert main(arguments) == 2
    assert main(["status", str(ledger.out), "--watch"]) == 0
    assert ss.open_results(ledger.out).status.item() == "ok", (ledger.out / "driver.log").read_text()


def test_scripts_submitted_by_hand_are_collected(slurm, tmp_path):
    keys = {"build": {"mesh": {"command": "touch mesh"}}, "inputs": {"m": {"copy": "{{ build.mesh }}/mesh"}}}
    ledger = Ledger(tmp_path, runs=2, repeats=3, run={"before": "ls m", "exclusive": False}, **keys)
    scripts, site = tmp_path / "job scripts", slurm.site_file(tmp_path)
    for _ in range(2):
        assert main(["plan", str(ledger.campaign), "--site", str(site), "--scripts", str(scripts)]) == 0
    texts = [path.read_text() for path in scripts.glob("*.sbatch")]
    assert sorted("#SBATCH --array=1-3" in text for text in texts) == [False, True, True]
    assert main(["collect", str(scripts)]) == 1
    for _ in range(2):  # submitted twice by mistake
        subprocess.run([scripts / "submit-all"], check=True, capture_output=True)
        assert wait_until(lambda: not slurm.squeue(), 100)
    assert main(["collect", str(scripts)]) == 0
    assert ss.open_results(scripts).time.values.tolist() == [[1] * 3, [2] * 3]
    assert list(ledger.starts().values()) == [1] * 6


def test_run_takes_over_from_scripts_and_what_was_not_submitted_passes_the_gate(slurm, tmp_path):
    command = "sh -c 'exit 3'"
    ledger, site = Ledger(tmp_path, runs=2, repeats=2, run={"command": command}), slurm.site(workers="local")
    write_scripts(ss.plan(ledger.campaign, site), ledger.out, None)
    array = slurm.run("sbatch", "--parsable", "--hold", str(next(ledger.out.glob("n=2*.sbatch")))).strip()
    slurm.run("scontrol", "release", f"{array}_2")
    assert wait_until(lambda: len(slurm.squeue()) == 1, 30)
    slurm.run("scancel", array)
    ds = ss.run(ledger.campaign, site, ledger.out, budget=0, canary=False)
    assert ds.status.sel(n=2, repeat=2) == "failed" and (ds.status.sel(n=1) == "pending").all()
    assert not any(run["started"] for run in ledger.records() if run["params"]["n"] == 1)


def test_a_budget_that_live_jobs_fill_does_not_halt_the_study(slurm, tmp_path):
    # Two jobs and the worker's walltime use all of it, so no second worker fits while they live.
    made = campaign(tmp_path, "./show x 6", {"time_limit": "1h", "exclusive": False}, repeats=3)
    assert (ss.run(made, slurm.site(), tmp_path / "out", budget=3, canary=False).status == "ok").all()


def test_a_programs_network_error_is_not_a_fault_of_the_machine(slurm, tmp_path):
    made = campaign(tmp_path, "sh -c 'echo licence server: Connection refused >&2; exit 1'")
    assert ss.run(made, slurm.site(workers="local"), tmp_path / "out").status.item() == "failed"
    assert records(tmp_path / "out")[0]["attempt"] == 1


def test_cancel_ends_the_queued_worker_of_a_killed_driver(slurm, tmp_path):
    ledger = Ledger(tmp_path)
    with ledger.driver("--site", slurm.site_file(tmp_path, workers={"job_extra_directives": ["--hold"]})):
        state = ledger.out / "study.json"
        assert wait_until(lambda: state.exists() and json.loads(state.read_text())["worker_job"], 100)
    assert len(slurm.squeue()) == 1 and main(["cancel", str(ledger.out)]) == 0
    assert wait_until(lambda: not slurm.squeue(), 30)
