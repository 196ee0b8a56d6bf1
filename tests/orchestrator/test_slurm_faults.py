"""Whatever dies, every run ends ok, and none starts twice unless its node or allocation died under it."""

import os
import signal
import time

import psutil
import pytest

import scalesweep as ss
from support.ledger import Ledger, executable
from support.slurm import temporary_slurm, wait_until
from support.tools import require

PLACEMENTS = ["batch", pytest.param("packed", marks=pytest.mark.slow)]
each_placement = pytest.mark.parametrize("placement", PLACEMENTS)


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path, runs=4, scaling={"ranks": [1]})
    yield ledger
    ledger.release()


def options(slurm, ledger, placement, **keys):
    return (
        "--no-canary",
        "--site",
        slurm.site_file(ledger.folder, placement=placement, allocation_nodes=2, **keys),
    )


def assert_exactly_once(ledger, driver, twice=0):
    assert driver.wait(240) == 0, ledger.said()
    assert [run["status"] for run in ledger.records()] == ["ok"] * 4
    assert sorted(ledger.starts().values()) == [1] * (4 - twice) + [2] * twice, ledger.records()


def worker_processes(slurm):
    """Those that this cluster's worker jobs started, less the runs inside them."""
    jobs = {job["JobID"] for job in slurm.squeue() if job["Name"].startswith("scalesweep-worker")}
    for process in psutil.process_iter(["environ", "cmdline"]):
        variables = process.info["environ"] or {}
        ours = (
            variables.get("SLURM_CONF") == os.environ["SLURM_CONF"] and variables.get("SLURM_JOB_ID") in jobs
        )
        if ours and "dask_worker" in " ".join(process.info["cmdline"] or ()):
            yield process


def with_sbatch(ledger, placement, lines):
    """An environment whose `sbatch` is these lines, for a run's job or, in `packed`, the allocation's."""
    text = f"""#!/bin/bash
    [[ $* == *--test-only* ]] && exec {require("sbatch")} "$@"
    cd {ledger.folder}; script=$(cat)
    real() {{ {require("sbatch")} --parsable <<<"$script"; }}
    [[ $script == *{"--job-name=ss-" if placement == "batch" else "dask"}* ]] || {{ real; exit; }}
    {lines}
    """
    executable(ledger.folder / "bin/sbatch", text)
    return os.environ | {"PATH": f"{ledger.folder}/bin:{os.environ['PATH']}"}


@each_placement
def test_kill_of_a_worker(slurm, ledger, placement):
    ledger.hold()
    with ledger.driver(*options(slurm, ledger, placement)) as driver:
        ledger.await_starts(1)
        (worker,) = worker_processes(slurm)
        worker.kill()
        time.sleep(3)
        ledger.release()
        assert_exactly_once(ledger, driver)


@each_placement
def test_kill_of_the_driver(slurm, ledger, placement):
    ledger.hold()
    with ledger.driver(*options(slurm, ledger, placement)):
        ledger.await_starts(2)
    with ledger.driver(*options(slurm, ledger, placement)) as driver:
        assert wait_until(lambda: "Dashboard" in ledger.said(), 100), ledger.said()
        time.sleep(8)  # until the old worker has noticed and gone
        ledger.release()
        assert_exactly_once(ledger, driver)


@each_placement
def test_kill_between_sbatch_and_recording_its_id(slurm, ledger, placement):
    # In `batch` this kills the worker inside a run's sbatch; in `packed`, the driver inside the allocation's.
    env = with_sbatch(ledger, placement, "id=$(real) && if mkdir once; then kill -9 $PPID; fi && echo $id")
    if placement == "packed":
        with ledger.driver(*options(slurm, ledger, placement), env=env) as driver:
            assert driver.wait(100) == -signal.SIGKILL
    with ledger.driver(*options(slurm, ledger, placement), env=env) as driver:
        assert_exactly_once(ledger, driver)
    assert (ledger.folder / "once").exists()
    assert_one_job_each(slurm, ledger, placement)


def assert_one_job_each(slurm, ledger, placement):
    names = [job["Name"] for job in slurm.squeue("--states=all")]
    assert [names.count(run["job_name"]) for run in ledger.records()] == [placement == "batch"] * 4


@each_placement
def test_an_sbatch_that_times_out_yet_queues_its_job(slurm, ledger, placement):
    # The controller stalls for real during the first sbatch, and wakes with the request still to serve.
    lines = "touch asked; until [ -e stalled ]; do sleep 0.1; done; real || { touch timed-out; exit 1; }"
    env = with_sbatch(ledger, placement, lines)
    with ledger.driver(*options(slurm, ledger, placement), env=env) as driver:
        assert wait_until((ledger.folder / "asked").exists, 150)
        with slurm.controller_stalled():
            (ledger.folder / "stalled").touch()
            assert wait_until((ledger.folder / "timed-out").exists, 60)
        assert_exactly_once(ledger, driver)
    assert_one_job_each(slurm, ledger, placement)


@each_placement
def test_a_controller_outage(slurm, ledger, placement):
    ledger.hold()
    with ledger.driver(*options(slurm, ledger, placement)) as driver:
        ledger.await_starts(2)
        with slurm.controller_down():
            ledger.release()
            time.sleep(15)
        assert_exactly_once(ledger, driver)


@each_placement
def test_a_node_failure(slurm, ledger, placement):
    ledger.hold()
    with ledger.driver(*options(slurm, ledger, placement)) as driver:
        ledger.await_starts(2)
        slurm.kill_node("cpu2")
        try:
            # A packed allocation dies with any of its nodes, and takes the other step along.
            assert wait_until(
                lambda: not slurm.squeue("--nodelist=cpu1,cpu2", "--states=R") or placement == "batch"
            )
        finally:
            slurm.start_node("cpu2")
        time.sleep(6)
        ledger.release()
        assert_exactly_once(ledger, driver, twice=1 if placement == "batch" else 2)
    assert sum(len(run["faults"]) for run in ledger.records()) >= 1


@each_placement
def test_a_submit_limit(slurm, ledger, placement):
    # A cluster of its own, since SLURM miscounts a user's jobs after the other drills.
    with temporary_slurm(conf={"MinJobAge": 300}) as slurm, slurm.submit_limit(2):
        blockers = [
            slurm.run("sbatch", "--parsable", "-H", "-Abench", "-o/dev/null", "--wrap=true").strip()
            for _ in "ab"
        ]
        with ledger.driver(*options(slurm, ledger, placement)) as driver:
            assert wait_until(lambda: "SubmitJob" in ledger.said(), 100), ledger.said()
            slurm.run("scancel", blockers[0])  # one job at a time is left, for workers and runs alike
            assert_exactly_once(ledger, driver)


def test_a_late_journal_is_awaited(slurm, tmp_path):
    # The program hides the journal, as a shared file system would, and it shows again after the job's end.
    ledger = Ledger(
        tmp_path,
        runs=1,
        run={"after": "sh -c 'mv .scalesweep-attempt-1 late; ln -s /dev/null .scalesweep-attempt-1'"},
    )
    with ss.Session(slurm.site(workers="local")) as session:
        study = session.submit(ledger.campaign, ledger.out)
        assert wait_until(lambda: ledger.starts() and not slurm.squeue(), 60)
        time.sleep(3)
        (late,) = ledger.out.glob("runs/*/late")
        late.write_text(late.read_text() + f"stage=command\nended={time.time()}\ncode=0\n")
        late.replace(late.with_name(".scalesweep-attempt-1"))
        assert study.result().status.item() == "ok"
    assert ledger.starts().total() == 1


def test_faults_are_retried_only_within_the_bound(slurm, tmp_path):
    ledger = Ledger(
        tmp_path, runs=1, run={"after": "sh -c 'echo \"*** JOB 1 CANCELLED DUE TO PREEMPTION\" >&2; exit 1'"}
    )
    ds = ss.run(ledger.campaign, slurm.site(workers="local", retries=2), ledger.out)
    assert ds.status.item() == "failed" and "gave up after 3 attempts" in ds.reason.item()
    assert ledger.starts().total() == 3


@pytest.mark.slow
def test_slurms_own_time_limit_is_a_timeout(slurm, tmp_path):
    ledger = Ledger(tmp_path, runs=1, run={"time_limit": "1m"}, setup=['[ -z "$SLURM_JOB_ID" ] || sleep 200'])
    assert ss.run(ledger.campaign, slurm.site(workers="local"), ledger.out).status.item() == "timeout"


@pytest.mark.slow
def test_a_driver_finds_purged_jobs_without_accounting(ledger):
    with temporary_slurm(accounting=False, conf={"MinJobAge": 2}) as slurm:
        ledger.hold()
        with ledger.driver(*options(slurm, ledger, "batch", account=None)):
            assert wait_until(lambda: sum(bool(run["job_id"]) for run in ledger.records()) == 4, 150)
        ledger.release()
        assert wait_until(lambda: not slurm.squeue("--states=all"), 150)
        with ledger.driver(*options(slurm, ledger, "batch", account=None)) as driver:
            assert_exactly_once(ledger, driver)


@pytest.mark.slow
def test_preemption_is_retried(tmp_path):
    ledger = Ledger(tmp_path, runs=1)
    with temporary_slurm(
        accounting=False, conf={"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"}
    ) as slurm:
        slurm.run("scontrol", "create", "PartitionName=urgent", "Nodes=cpu[1-2]", "PriorityTier=9")
        ledger.hold()
        with ss.Session(slurm.site(workers="local", account=None)) as session:
            study = session.submit(ledger.campaign, ledger.out)
            ledger.await_starts(1)
            slurm.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
            ledger.release()
            assert study.result().status.item() == "ok"
    assert "PREEMPT" in ledger.records()[0]["faults"][0]
