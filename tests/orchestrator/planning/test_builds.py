from scalesweep.model.work import LAUNCHER, OUT_DIR, OWN_DIR
from support.planning import GPU_SITE, plan_of, refusal


def test_one_build_for_each_distinct_content():
    build = {
        "app": {"command": ["configure {{ flag }}", "make OUT={{ build_dir }}"]},
        "idle": {"command": "x"},
    }
    sweep = {"kind": ["a", "b", "c"], "flag": "{{ kind == 'a' }}", "exe": "{{ build.app }}/prog", "n": [1, 2]}
    plan = plan_of("{{ exe }}", build=build, sweep=sweep)
    first, second = plan.builds.values()
    assert (first.work.before, first.work.command) == ((("configure", "true"),), ("make", f"OUT={OWN_DIR}"))
    assert [run.work.builds for run in plan.runs] == [(first.id,)] * 2 + [(second.id,)] * 4
    assert plan.runs[0].work.command == (f"{OUT_DIR}/builds/{first.id}/prog",)
    assert not first.is_job
    assert "build.idle will not run" in plan.notes[0]


def test_one_meshing_job_and_one_partitioning_for_each_count():
    build = {
        "parts": {"command": "split {{ ranks }}", "inputs": {"mesh": {"link": "{{ build.mesh }}/mesh"}}},
        "mesh": {"command": "mesher {{ ranks }}", "ranks": 96, "time_limit": "1h"},
    }
    inputs = {".": {"link": "{{ build.parts }}"}}
    plan = plan_of(build=build, inputs=inputs, scaling={"ranks": [2, 4]}, site=GPU_SITE)
    mesh, *parts = plan.builds.values()
    assert (mesh.work.command, mesh.work.shape.nodes, mesh.is_job) == ((LAUNCHER, "mesher", "96"), 2, True)
    assert [(part.work.command[1], part.work.builds) for part in parts] == [
        ("2", (mesh.id,)),
        ("4", (mesh.id,)),
    ]
    assert [run.work.builds for run in plan.runs] == [(part.id,) for part in parts]
    assert plan.worst_case_hours == 96 + (2 + 4) / 2


def test_a_builds_own_shape_does_not_reach_the_builds_that_it_names():
    build = {"app": {"command": "make {{ ranks }}"}, "warm": {"command": "{{ build.app }}/prog", "ranks": 8}}
    plan = plan_of("{{ build.app }}/prog {{ build.warm }}", build=build, scaling={"ranks": [1, 2]})
    assert [it.work.command[-1] for it in plan.builds.values() if it.name == "app"] == ["1", "2"]
    assert len(plan.builds) == 4


def test_only_the_builds_that_a_case_reaches_are_made():
    build = {name: {"command": f"make {name}"} for name in ("cpu", "cuda", "hip")}
    plan = plan_of("{{ build[target] }}/prog", build=build, sweep={"target": ["cpu", "hip"]})
    assert [[plan.builds[it].name for it in run.work.builds] for run in plan.runs] == [["cpu"], ["hip"]]


def test_values_in_setup_make_builds_differ_but_its_wording_does_not():
    def builds(line):
        setup = [line, "export PATH={{ build.app }}:$PATH"]
        return list(plan_of(build={"app": {"command": "make"}}, sweep={"cc": ["a", "b"]}, setup=setup).builds)

    assert len(builds("module load {{ cc }}")) == 2
    assert builds("module load {{ cc }}") == builds("module -q load {{ cc }}")


def test_errors():
    cycle = {"a": {"command": "x {{ build.b }}"}, "b": {"command": "x {{ build.a }}"}}
    assert "depends on itself: a -> b -> a" in refusal("{{ build.a }}", build=cycle)
    assert "Did you mean 'app'?" in refusal("{{ build.ap }}", build={"app": {"command": "make"}})
    wide = {"a": {"command": "x", "gpus": 5}}
    assert "build.a: cannot run: 5 GPUs" in refusal("{{ build.a }}", build=wide, site=GPU_SITE)
