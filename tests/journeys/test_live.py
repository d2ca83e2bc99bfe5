"""Real commands on a live grid."""

import json
import sys

import pytest

pytestmark = pytest.mark.ray


@pytest.fixture
def grid(peergrid, tmp_path):
    (tmp_path / "lab.toml").write_text(
        'site = [{ name = "north", nodes = 2 }, { name = "south", nodes = 2 }]'
    )
    peergrid("up", "lab.toml")
    yield
    peergrid("down")


def test_a_pipeline_adds_up_what_its_tasks_made(grid, peergrid, tmp_path):
    (tmp_path / "task.sh").write_text(
        '#!/bin/sh\necho $((PEERGRID_TASK * PEERGRID_TASK)) > "part-$PEERGRID_TASK"\n'
    )
    tasks = peergrid("submit", "--array", "1-50", "--output", "part-*", "--", "./task.sh").strip()
    add_up = ["awk", "{ sum += $1 } END { print sum }", *(f"part-{n}" for n in range(1, 51))]
    last = peergrid("submit", "--after", tasks, "--", *add_up).strip()
    peergrid("wait", "--check")
    assert peergrid("logs", last) == f"{50 * 51 * 101 // 6}\n"
    jobs = json.loads(peergrid("status", "--json"))["jobs"]
    assert [(job["state"], job["attempts"]) for job in jobs] == [("completed", 1)] * 51
    assert "51 jobs" in peergrid("audit", ".peergrid")
    mend_and_retry_an_array(peergrid, tmp_path)
    submit_a_script_for_sbatch(peergrid, tmp_path)


def mend_and_retry_an_array(peergrid, tmp_path):
    """A day's work. It shares the grid above, since a grid takes seconds to start."""
    script = f"test $PEERGRID_TASK != 2 || test -e {tmp_path}/mended"
    options = "--hold", "--name", "fit", "--array", "1-3%2"
    tasks = peergrid("submit", *options, "--", "sh", "-c", script).strip()
    last = peergrid("submit", "--after", tasks, "--", sys.executable, "-c", "b'x' * 10**8").strip()
    tidy = peergrid("submit", "--after-any", tasks, "--", "true").strip()
    assert "waits for peergrid update --release" in peergrid("status", "--name", "f*")
    peergrid("update", tasks, "--time", "5m", "--priority", "2", "--release")
    assert peergrid("wait", tasks, last, tidy) == "3 completed, 1 failed, 1 cancelled\n"
    (failed,) = json.loads(peergrid("status", "--state", "failed", "--json"))["jobs"]
    assert (failed["id"], failed["time_limit"], failed["priority"]) == ("north-53", 300, 2)
    (tmp_path / "mended").touch()
    assert peergrid("retry", tasks) == f"Queued again: north-53, {last}\n"
    peergrid("wait", "--check")
    (job,) = json.loads(peergrid("status", last, "--json"))["jobs"]
    assert 1e8 < job["peak_memory"] < 2e8 and job["cpu_time"] > 0
    assert "58 jobs" in peergrid("audit", ".peergrid")


def submit_a_script_for_sbatch(peergrid, tmp_path):
    (tmp_path / "share.py").write_text(
        "import os\n"
        "task, count = (int(os.environ[f'SLURM_ARRAY_TASK_{n}']) for n in ('ID', 'COUNT'))\n"
        "print(list(range(6))[task::count], os.environ['SLURM_CPUS_PER_TASK'])\n"
    )
    lines = "#!/bin/bash\n#SBATCH --array=0-2\n#SBATCH -c 2 --time=0\n#SBATCH -o share-%a.txt\n"
    (tmp_path / "job.sh").write_text(f"{lines}srun {sys.executable} share.py\n")
    tasks = peergrid("submit", "--hold", "job.sh").strip()
    (tmp_path / "job.sh").write_text("#!/bin/bash\nexit 1\n")
    peergrid("update", tasks, "--release")
    peergrid("wait", "--check", tasks)
    shares = [(tmp_path / f"share-{task}.txt").read_text() for task in range(3)]
    assert shares == ["[0, 3] 2\n", "[1, 4] 2\n", "[2, 5] 2\n"]
