"""From `submit`'s options, and a script's own, to a job."""

import pytest

import peergrid
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.live.submission import prepare
from tests.peers.live.archives import files_in

GIB = 2**30


@pytest.fixture
def submit(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(lines, **given):
        write(
            lines if lines.startswith(("#!", "\ufeff", "echo")) else f"#!/bin/bash -e\n{lines}",
            "j.sh",
        )
        return (*prepare(["j.sh", "x"], given, notices := [], None), notices)

    return call


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 5400), ("5:30", 330), ("2:00:05", 7205), ("1-12", 129600), ("1-0:30", 88200)],
)
def test_slurms_forms_of_a_time_limit(submit, text, seconds):
    job = submit(f"#SBATCH -t {text}")[0]
    assert job.asked_of(job.estimate) == seconds * SECOND


@pytest.mark.parametrize(
    ("lines", "amounts"),
    [
        (
            "#SBATCH -n2 --cpus-per-task=3 # six\n\n# a note\n#SBATCH --mem-per-cpu 1G",
            (6, 6 * GIB, 0),
        ),
        ("#SBATCH --mem=2048 --gres=tmp:5,gpu:a100:2", (1, 2 * GIB, 2)),
        ("#SBATCH -N 2 --ntasks-per-node=4 --mem=1gb --gpus-per-node=v100:1", (8, 2 * GIB, 2)),
        ("#SBATCH --gres=gres/gpu:2", (1, 0, 2)),
        ("#SBATCH --gres=gpu\n##SBATCH -c 8\ndate\n#SBATCH -c 9", (1, 0, 1)),
    ],
)
def test_what_a_script_asks_for(submit, lines, amounts):
    request = submit(lines)[0].request
    assert (request.cpus, request.memory, request.gpus) == amounts


def test_options_win_over_a_script_and_what_is_ignored_is_named(submit, tmp_path):
    lines = "#SBATCH -J 'a b' -c 4 --array=0-10:5,7 -p long --mail-type=END"
    job, invocation, tasks, notices = submit(lines, cpus=2, memory="4G")
    assert (job.terms.name, job.request.cpus, job.request.memory) == ("a b", 2, 4 * GIB)
    assert (tasks, invocation.directory) == ([0, 5, 10, 7], bytes(tmp_path))
    assert invocation.command == [b"/bin/bash", b"-e", bytes(tmp_path / "j.sh"), b"x"]
    assert notices == ["j.sh: these #SBATCH options are ignored: --mail-type"]


def test_variables_that_only_slurm_sets_are_named(submit):
    _, invocation, _, notices = submit("#SBATCH -c 1\n# $SLURM_X\nrm ${SLURM_TMPDIR}/$SLURM_JOB_ID")
    assert invocation.is_script
    assert notices == ["j.sh: only a Slurm site sets these: SLURM_TMPDIR"]


def test_a_submitters_own_array_stays_out_and_env_wins_over_slurms_names(submit, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "999")
    invocation = submit("#SBATCH -c 1\necho $SLURM_NTASKS", env={"SLURM_NTASKS": "9"})[1]
    assert b"SLURM_ARRAY_JOB_ID" not in invocation.inherited
    assert invocation.environment == {b"SLURM_NTASKS": b"9"}


def test_executable_text_with_no_first_line_is_not_left_to_a_shell(tmp_path):
    (script := tmp_path / "a.py").write_text("import os\n")
    script.chmod(0o755)
    with pytest.raises(peergrid.InputError, match="begin it with a line such as"):
        prepare([script], {}, [], None)


def test_a_name_that_an_ascii_locale_could_not_decode_is_kept(submit):
    assert submit("date", name="caf\udcc3\udca9")[0].terms.name == "café"


def test_a_file_within_an_input_folder_is_sent_once(submit, tmp_path):
    (tmp_path / "d").mkdir(), (tmp_path / "d/f").touch()
    inputs = submit("date", inputs=["d", "d/f"])[1].inputs
    assert sorted(files_in(inputs)) == ["d", "d/f", "j.sh"]


def test_files_that_arguments_name_are_sent_and_yield_to_a_parents(write, tmp_path, monkeypatch):
    (tmp_path / "here/d").mkdir(parents=True), monkeypatch.chdir(tmp_path / "here")
    for name in ("here/p.py", "here/d/f", "here/a=b", "here/unnamed", "up"):
        write("text", name)
    command = ["python", "p.py", "--from=d", "a=b", "--to=../up", ".", "absent", str(tmp_path)]
    _, invocation, _ = prepare(command, {}, notices := [], None)
    assert (invocation.command[4], invocation.named_inputs) == (b"--to=./up", 1)
    named, others = (sorted(files_in([archive])) for archive in invocation.inputs)
    assert (named, others) == (["a=b", "d", "d/f", "p.py"], ["up"])
    assert notices == [". is not sent along: give --chdir . to run here, or --input"]


def test_an_earlier_result_is_not_sent_to_pass_for_a_new_one(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("old", "out"), write("text", "in")
    command, given = ["sort", "-o", "./out", "in"], {"outputs": ["out"]}
    assert list(files_in(prepare(command, given, [], None)[1].inputs)) == ["in"]
    inputs = prepare(command, given | {"inputs": ["out"]}, notices := [], None)[1].inputs
    assert (sorted(files_in(inputs)), notices) == (["in", "out"], [])


def test_any_other_script_is_sent_along(submit):
    invocation = submit("date")[1]
    assert (invocation.directory, invocation.command[-2]) == (None, b"./j.sh")
    assert list(files_in(invocation.inputs)) == ["j.sh"]


@pytest.mark.parametrize(
    ("lines", "given", "complaint"),
    [
        ("#!/bin/sh\r\ndate\r\n", {}, "saved for Windows"),
        ("\ufeff#!/bin/sh\ndate", {}, "saved for Windows"),
        ("echo", {}, "begin it with a line such as"),
        ("#SBATCH --time=soon", {}, "--time soon: write like"),
        ("#SBATCH -c", {}, "needs a value"),
        ("#SBATCH -J 'open", {}, "No closing quotation"),
        ("#SBATCH -d afterok:7", {}, "give submit --after"),
        ("", {"array": "1-9%x"}, "how many tasks may run"),
        ("", {"retry_delay": "1m"}, "give --retries too"),
        ("", {"array": "5-1"}, "has no task"),
        ("", {"array": "1-999999999999"}, "at most 100,000"),
        ("", {"retries": 1, "rerun": False}, "--no-rerun forbids"),
        ("", {"chdir": "absent"}, "no such folder"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(submit, lines, given, complaint):
    with pytest.raises(peergrid.InputError, match=complaint):
        submit(lines, **given)
