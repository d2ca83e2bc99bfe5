"""The variables that a job gets on a cluster, with real shells; and `srun` where Slurm is not."""

import os
import subprocess
from dataclasses import replace

import pytest

from peergrid.peers.live.process.environment import path_with_srun
from peergrid.peers.live.process.spawning import env_command
from peergrid.peers.live.slurm.job_command import job_command, on_a_cluster
from peergrid.peers.live.slurm.workdir import Workdir
from peergrid.policies.model.sbatch.variables import without_job_variables
from peergrid.scenarios.live.layout import config_for, layout_of
from peergrid.scenarios.live.submission import prepare
from tests.helpers import make_scenario

PROFILE = "echo welcome; module() { echo loaded=$2; }; export CENTRE=yes; cd /\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A job's variables, and those of the sbatch that would have submitted its pilot."""
    monkeypatch.chdir(tmp_path)
    (home := tmp_path / "home").mkdir()
    (home / ".bash_profile").write_text(PROFILE)
    of_up = {"PATH": f"/ups:{os.environ['PATH']}", "UPS_SECRET": "up", "SLURM_NTASKS": "9"}
    of_up |= {"HOME": str(home), "odd.name": "up"}
    for name in ("SECRET", "WANTED", "SLURM_ARRAY_TASK_ID", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "mine")
    monkeypatch.setenv("PATH", f"/mine:{os.environ['PATH']}")

    def call(prefix, lines="-c1", **given):
        site = {"backend": "slurm", "nodes": 1, "slurm": {"prefix": prefix}}
        config = config_for(make_scenario(tmp_path, {"far": site}, {}), None, [])
        layout = replace(layout_of(config, None, []), environment=of_up)
        (script := tmp_path / "job.sh").write_text(
            f"#!/bin/bash\n#SBATCH {lines}\nenv; module load x"
        )
        job, invocation, _ = prepare(["job.sh"], given, [], upload=None)
        script.write_text("exit 1")
        text = job_command(on_a_cluster(invocation, job, layout, 0))
        (tmp_path / "command").write_text(text)
        workdir = Workdir.of(layout, 0, str(tmp_path))
        pilot = f"step sbatch env; SLURM_JOB_ID=7 step job bash {tmp_path}/command"
        replies = workdir.shell.steps(workdir.enter + pilot)
        assert "welcome" not in replies["job"].text
        texts = (replies[step].text.splitlines() for step in ("job", "sbatch"))
        return *(dict(line.partition("=")[::2] for line in lines) for lines in texts), text

    return call


@pytest.mark.parametrize("lines", ["-c1", "--export=NONE", "--export=ALL"])
def test_through_a_prefix_a_job_has_a_login_and_nothing_of_ours(run, lines):
    job, sbatch, sent = run(["env"], lines)
    assert (job["CENTRE"], job["loaded"], job["SLURM_JOB_ID"]) == ("yes", "x", "7")
    assert not {"up", "mine", "9"} & {*job.values(), *sbatch.values()}
    assert "SLURM_TIME_FORMAT" not in job
    assert not {"/ups", "/mine"} & set(job["PATH"].split(":"))
    assert "mine" not in sent.replace(os.getcwd(), "")  # noqa: PTH109


def test_only_what_is_named_goes_through_a_prefix(run):
    job = run(["env"], "--export=ALL,WANTED,A=1", env={"b.c": "'2 ${A}"})[0]
    assert [job.get(name) for name in ("WANTED", "A", "b.c", "SECRET")] == [
        "mine",
        "1",
        "'2 ${A}",
        None,
    ]
    job = run(["env"], export="ALL")[0]
    assert (job["SECRET"], "/mine" in job["PATH"]) == ("mine", False)


def test_with_no_prefix_a_script_gets_what_sbatch_would_give_it(run):
    job = run([])[0]
    assert (job["SECRET"], job["PATH"][:6], job["SLURM_JOB_NAME"]) == ("mine", "/mine:", "job.sh")
    assert not job.keys() & {
        "UPS_SECRET",
        "SLURM_NTASKS",
        "SLURM_ARRAY_TASK_ID",
        "CUDA_VISIBLE_DEVICES",
    }
    job = run([], "--export=WANTED")[0]
    assert [job.get(name) for name in ("WANTED", "CENTRE", "SECRET")] == ["mine", "yes", None]


def test_no_value_is_in_the_arguments_of_env():
    words, carriers = env_command({b"a'\\.b": b"secret"})
    shown = subprocess.run([*words, "/usr/bin/env"], env=carriers, capture_output=True).stdout
    assert (shown, b"secret" in b"".join(words)) == (b"a'\\.b=secret\n", False)


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("srun -N1 -n 1 --exclusive -c 2 --mpi=pmix echo -n a", "a then\n"),
        ("srun --ntasks=1 -o out-%j echo a; cat out-7", "a\n then\n"),
        ("srun -n1 sh -c 'exit 3' || printf $?", "3 then\n"),
        ("srun echo a", ""),
    ],
)
def test_srun_runs_one_task_and_ends_a_job_that_needs_more(tmp_path, line, printed):
    path = path_with_srun(os.environb, tmp_path)
    done = subprocess.run(
        ["bash", "-c", f"{line}; echo ' then'"],
        env={"PATH": path, "SLURM_NTASKS": "2", "SLURM_JOB_ID": "7"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert (done.stdout, done.returncode == 0) == (printed, bool(printed))
    assert without_job_variables({"PATH": os.fsdecode(path)}) == {"PATH": os.environ["PATH"]}
