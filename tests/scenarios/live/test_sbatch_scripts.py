"""A script means what it means under sbatch: where it can run, and what Slurm is asked for."""

import os
import shlex
from datetime import datetime

import pytest
from msgspec import structs

import peergrid
from peergrid.peers.live.slurm.bookings import booking_for
from peergrid.peers.live.slurm.slurm import Slurm, sbatch_arguments
from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.model.sbatch import options as table
from peergrid.policies.model.timebase import HOUR, SECOND
from peergrid.policies.scheduler.need import need_of
from peergrid.scenarios.live.layout import config_for, layout_of
from peergrid.scenarios.live.submission import placement_notices, prepare
from tests.helpers import make_scenario

NODES = """\
NodeName=c1 CPUTot=8 RealMemory=16000 State=IDLE
NodeName=c2 CPUTot=8 RealMemory=16000 State=IDLE
NodeName=g1 CPUTot=8 RealMemory=16000 Gres=gpu:a100:4 State=IDLE
PartitionName=main Default=YES MaxTime=00:30:00 Nodes=c[1-2] PreemptMode=OFF State=UP
PartitionName=scavenge MaxTime=UNLIMITED Nodes=c[1-2],g1 PreemptMode=REQUEUE State=UP
PartitionName=old MaxTime=UNLIMITED Nodes=c[1-2],g1 PreemptMode=OFF State=INACTIVE
PartitionName=theirs AllowGroups=no-such-lab MaxTime=UNLIMITED Nodes=c[1-2],g1 State=UP
PartitionName=paid AllowAccounts=rich MaxTime=UNLIMITED Nodes=c[1-2],g1 State=UP
PartitionName=gpu MaxTime=08:00:00 Nodes=g1 PreemptMode=OFF State=UP
"""
MAP = {
    **{"account": {"projA": "xy123"}, "partition": {"gpu": "paid"}, "gpu": {"a100": "ampere"}},
    **{"constraint": {"intel": "xeon", "ib": "fabric"}, "licenses": {"matlab": "ml"}},
}
HOME, MAPS, SETS, LAPTOP = range(4)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("centre")
    (folder / "scontrol").write_text(
        f"#!/bin/sh\ncase $3 in nodes) grep ^N;; *) grep ^P;; esac <<EOF\n{NODES}EOF\n"
    )
    (folder / "scontrol").chmod(0o755)
    prefix = ["env", f"PATH={folder}:{os.environ['PATH']}"]
    tables = {
        "home": {"options": ["-A", "lab", "--mem-per-cpu=1G"]},
        "maps": {"map": MAP},
        "sets": {"options": ["--account=other", "--gres=tmp:5"]},
    }
    sites = {n: {"backend": "slurm", "slurm": t | {"prefix": prefix}} for n, t in tables.items()}
    sites["laptop"] = {"nodes": 4, "scheduler": {"queues": [{"name": "short"}]}}
    config = config_for(make_scenario(folder, sites, {}), None, [])
    return config, layout_of(config, None, []).grid.sites


@pytest.fixture
def submit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(lines, command=("job.sh",), home=HOME, **given):
        (tmp_path / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {lines}\n")
        job, invocation, _ = prepare(command, given, notices := [], upload=None)
        return structs.replace(job, home=home), invocation, notices

    return call


@pytest.fixture
def asked(grid, submit):
    """What a site asks of Slurm, without the time. None if it does not take the job."""

    def call(lines, site=HOME, **given):
        job, spec = submit(lines, **given)[0], grid[1][site]
        if not spec.machine.can_run(job):
            return None
        options = spec.batch_system.options
        booking = booking_for(need_of(job), spec.machine, Slurm(options), SECOND)
        words = sbatch_arguments(booking, options)
        return sorted(word for word in words if not word.startswith("--time="))

    return call


@pytest.mark.parametrize(
    "lines",
    [
        "--account=projA --partition=main --nodes=1-2 --ntasks-per-node=4 --mem=0 --exclusive",
        "--account=rich --partition=paid --nodes=2-3 --ntasks=24 --mem=1G",
        "--account=projA --partition=gpu --gres=gpu:a100:2,shard:1 --mem-per-gpu=2G --qos=high",
        "--account=p --partition=gpu,main --gpus=a100:1 --mem=1G '--constraint=[a|b]&c' --nice",
        "--account=p --partition=hidden --mem=1 --licenses=x:2 --reservation=r --nodelist=c[1-2]",
    ],
)
def test_at_home_the_lines_reach_sbatch_as_written_and_win_over_the_sites(asked, lines):
    assert asked(lines) == sorted(shlex.split(lines))


def test_every_form_of_an_option_means_the_same(asked):
    wanted = asked("--account=p --cpus-per-task=2 --oversubscribe --no-kill --partition=main")
    assert asked("-A q -Ap -skoff -k -c 2 -p main") == wanted
    assert asked("--acco p --cpus-per-t 2 --overs --no-k\n#SBATCH --part='main' # note") == wanted


@pytest.mark.parametrize("name", sorted(table.PASSED_ON))
def test_no_option_that_is_for_slurm_is_lost(submit, name):
    word = f"--{name}" if name in table._WITH_NO_VALUE else f"--{name}=1"
    assert submit(word)[0].terms.sbatch == (word,)


def test_variables_win_over_lines_and_flags_over_both(asked, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "variable"), monkeypatch.setenv("SBATCH_QOS", "variable")
    words = asked("-A line -q line -n2 -c1 --mem=1G", qos="flag", cpus=6, memory="600M")
    assert words == [
        *("--account=variable", "--cpus-per-task=3", "--mem-per-cpu=100M", "--ntasks=2"),
        *("--partition=main", "--qos=flag"),
    ]


@pytest.mark.parametrize(
    ("lines", "site", "wanted"),
    [
        ("-A projA -p gpu -G a100:1", MAPS, "--account=xy123 --gpus=ampere:1 --partition=paid"),
        ("-C intel*2&ib -x c1", MAPS, "--constraint=xeon*2&fabric --partition=main"),
        ("-L matlab:2", MAPS, "--licenses=ml:2 --partition=main"),
        ("-A projA --gres=gpu:1", SETS, "--account=other --gres=gpu:1,tmp:5 --partition=gpu"),
        ("-A projB", MAPS, None),
        ("-p gpu", SETS, None),
        ("--gres=gpu:a100:1", SETS, None),
        ("--gres=shard:2", MAPS, None),
        ("--reservation=r", MAPS, None),
        ("-A projA", LAPTOP, None),
    ],
)
def test_a_name_holds_elsewhere_only_if_it_is_mapped_or_set(asked, lines, site, wanted):
    assert asked(lines, site) == (wanted and wanted.split())


@pytest.mark.parametrize(
    ("lines", "partition"),
    [
        ("-c1", "main"),
        ("-G1", "gpu"),
        ("-t 5:00:00", "gpu"),
        ("-t 2-0", None),
        ("-t 0", None),
        ("-t 0 -A rich", "paid"),
    ],
)
def test_with_no_partition_it_gets_the_default_or_one_that_is_open(asked, lines, partition):
    words = asked(lines)
    named = words and [word for word in words if word.startswith("--partition")]
    assert named == (partition and [f"--partition={partition}"])


@pytest.mark.parametrize(
    ("lines", "obstacle"),
    [
        ("-p short -A lab -n2 --mem=0\nsrun -n 1 true", None),
        ("-n2\nsrun --cpu-bind cores --mem 1G -J one -n 1 x -n 2", None),
        ("-n2\n# srun x\nmpirun x", None),
        ("-p gpu", "it has no queue gpu"),
        ("--gres=shard:2", "it has no gres shard"),
        ("-C intel", "it has no constraint intel"),
        ("-N2", "only Slurm gives a job several nodes"),
        ("-N2-4", "only Slurm gives a job several nodes"),
        ("--exclusive", "only Slurm heeds --exclusive"),
        ("-n2\ntime srun -l ./solver -n 1", "only Slurm's srun starts several tasks"),
    ],
)
def test_a_site_without_slurm_says_what_it_cannot_give(grid, submit, lines, obstacle):
    assert grid[1][LAPTOP].machine.obstacle(submit(lines, home=LAPTOP)[0]) == obstacle


def test_a_job_that_an_earlier_release_accepted_for_any_queue_still_runs(grid):
    job = Job(0, LAPTOP, 0, Request(2, nodes=2), 60 * SECOND, terms=Terms(queue="gpu"))
    assert grid[1][LAPTOP].machine.can_run(job)


def test_submit_says_where_a_job_can_go_and_what_is_ignored_there(grid, submit):
    where, ignored = placement_notices(submit("-A projB -q high")[0], LAPTOP, grid[0])
    assert where.startswith("it can run only at laptop (home: its slurm.map has no qos high, maps:")
    assert ignored == "these options are ignored at laptop, which has no Slurm: --qos"


def test_a_site_without_slurm_heeds_a_qos_that_it_lists(submit, tmp_path):
    sites = {"laptop": {"nodes": 4, "scheduler": {"qos": [{"name": "small", "max_cpus": 1}]}}}
    config = config_for(make_scenario(tmp_path, sites, {}), None, [])
    machine, job = layout_of(config, None, []).grid.sites[0].machine, submit("-q small -c2")[0]
    assert machine.barred_by(job).owner == "QOS small"
    assert list(placement_notices(submit("-q small")[0], 0, config)) == []


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("-c1\n#SBATCH hetjob\n#SBATCH -c2", "heterogeneous"),
        ("--mem-per 1G", "could be --mem-per-cpu or --mem-per-gpu"),
        ("--acount=x", "--acount=x is no option of sbatch"),
        ("--signal=B:USR1@60", "--grace"),
        ("--mem=1G --mem-per-cpu=1G", "exclude each other"),
        ("-c1\n#PBS -l walltime=1:00", "--ignore-pbs"),
        ("--begin=soon", "write like"),
    ],
)
def test_what_cannot_be_honoured_is_refused(submit, lines, complaint):
    with pytest.raises(peergrid.InputError, match=complaint):
        submit(lines)


def test_a_hold_and_a_start_time_are_the_grids_own(submit):
    terms = submit("-H --begin=2040-01-20T12:34 --nice=5")[0].terms
    assert terms.not_before == datetime(2040, 1, 20, 12, 34).timestamp() * SECOND
    assert (terms.is_held, terms.priority, terms.sbatch) == (True, -5, ("--nice=5",))


@pytest.mark.parametrize(
    ("lines", "limit"), [("-c1", "default"), ("-t0", "unlimited"), ("-t UNLIMITED", "unlimited")]
)
def test_a_job_with_no_time_limit_is_planned_as_an_hour(submit, lines, limit):
    job = submit(lines)[0]
    assert (job.terms.limit, job.asked_of(job.estimate)) == (limit, HOUR)


@pytest.mark.parametrize("command", ["job.sh x", "{}/job.sh", "bash -euo pipefail job.sh x"])
def test_a_script_is_copied_however_it_is_named(submit, tmp_path, command):
    job, invocation, _ = submit("-c2", command.format(tmp_path).split())
    assert (invocation.script, job.request.cpus) == (b"#!/bin/bash\n#SBATCH -c2\n", 2)
    assert invocation.command[invocation.script_word] == bytes(tmp_path / "job.sh")


def test_a_script_that_runs_elsewhere_is_told_where_it_was_submitted(submit, tmp_path):
    invocation = submit("-D /")[1]
    assert (invocation.directory, invocation.environment) == (
        b"/",
        {b"SLURM_SUBMIT_DIR": bytes(tmp_path)},
    )


@pytest.mark.parametrize(
    ("code", "is_for_a_cluster", "may_leave_slurm"),
    [
        ("module load gcc/13", True, False),
        ("cd x && ml R", True, False),
        ("module load gcc/13", False, True),
        ("# module load gcc\nmodule = 1; echo module load", True, True),
    ],
)
def test_a_script_that_loads_its_clusters_modules_stays_with_slurm(
    grid, tmp_path, code, is_for_a_cluster, may_leave_slurm
):
    (script := tmp_path / "job.sh").write_text(f"#!/bin/bash\n#SBATCH -t 5\n{code}\n")
    job = prepare([script], {}, [], None, is_for_a_cluster)[0]
    assert [grid[1][site].machine.can_run(job) for site in (HOME, LAPTOP)] == [
        True,
        may_leave_slurm,
    ]


def test_python_finds_the_grid_that_commands_find(tmp_path, monkeypatch):
    monkeypatch.setenv("PEERGRID_STATE", str(tmp_path / "lab"))
    with pytest.raises(peergrid.InputError, match="lab: there is no grid here"):
        peergrid.LiveGrid().status()
