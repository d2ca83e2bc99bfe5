"""What a job is given and what comes home, by the same rules at process sites and Slurm sites."""

import os
from pathlib import Path
from socket import gethostname

import pytest

from peergrid.peers.live.files import log_files
from peergrid.peers.live.files.archive import extract, members_of, pack, walk
from peergrid.peers.live.files.blobs import Blobs, whole
from peergrid.peers.live.files.log_files import paths_of, symbols_of
from peergrid.peers.live.requests import Blob, LogFiles
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import SECOND
from tests.helpers import eventually
from tests.peers.live.archives import archive_of, files_in
from tests.peers.live.test_slurm import replayed  # noqa: F401
from tests.peers.live.test_watchdog import KEY, bench  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture(params=["process", "slurm"])
def run_script(request):
    """Runs a script at a site, and returns its exit status and its output."""

    def run(script, **keys):
        if request.param == "process":
            (site := request.getfixturevalue("bench")).start("sh", "-c", script, **keys)
            return site.finish()
        (cluster := request.getfixturevalue("replayed")()).start("sh", "-c", script, **keys)
        return (status := cluster.finish()), cluster.output(status)

    return run


def packed(source, site_folder):
    blobs = Blobs(site_folder)
    archives = pack(walk(source, Path(), pytest.fail), blobs.write, pytest.fail)
    for archive in (archive for archive in archives if archive.name):
        blobs.complete(archive)
    return archives


def test_all_that_a_failed_job_made_or_changed_comes_home_with_its_mode(run_script, tmp_path):
    (given := tmp_path / "given/d").mkdir(parents=True)
    for name, mode in {"read": 0o440, "edit": 0o666, "chmod": 0o644, "gone": 0o644}.items():
        (given / name).write_bytes(b"a" * 20_000)
        (given / name).chmod(mode)
    odd, long = "-a b\n\\t*\udcff", "x" * 200
    script = f"""stat -c %a d/read d/edit; printf b | dd of=d/edit conv=notrunc; rm d/gone
        chmod 700 d/chmod; mkdir -m 750 empty; (umask 077; echo 1 >'./{odd}'; echo 2 >.{long})
        ln -s d/read near; ln -s /usr far; ln -s nothing dangling; ln .{long} hard; exit 3"""
    status, output = run_script(script, inputs=packed(given.parent, tmp_path))
    assert (status.ending, status.remarks, output.stdout) == (Ending.ERRED, [], b"440\n666\n")
    output.outputs.pop("d", None)  # which is made for its files in any case
    assert output.outputs == {
        **{"d/edit": b"b" + b"a" * 19_999, "d/chmod": b"a" * 20_000, "empty": None},
        **{odd: b"1\n", f".{long}": b"2\n", "hard": b"2\n"},
        **{"near": "d/read", "far": "/usr", "dangling": "nothing"},
    }
    modes = [output.modes[name] for name in ("d/edit", "d/chmod", "empty", odd)]
    assert modes == [0o666, 0o700, 0o750, 0o600]


def test_a_job_that_timed_out_keeps_its_files_and_its_whole_logs(run_script, tmp_path):
    files = LogFiles(gethostname(), bytes(tmp_path), b"new/%N.out", b"%x.err", symbols={"x": "j"})
    (tmp_path / "j.err").write_text("of an earlier run")
    script = "echo 1 >part; head -c 12000000 /dev/zero; echo oops >&2; exec sleep 600"
    status, output = run_script(script, limit=SECOND, log_files=files)
    assert (status.ending, output.outputs) == (Ending.TIMEOUT, {"part": b"1\n"})
    assert (output.stdout == bytes(12_000_000), output.stderr) == (True, b"oops\n")
    assert (tmp_path / f"new/{gethostname().split('.')[0]}.out").stat().st_size == 12_000_000
    assert (tmp_path / "j.err").read_text() == "oops\n"


def test_a_job_whose_folder_the_site_lacks_fails_and_names_it(run_script, tmp_path):
    status, _ = run_script("true", directory=bytes(tmp_path / "absent"))
    (remark,) = status.remarks
    assert (status.ending, f"cannot enter {tmp_path}/absent" in remark) == (Ending.ERRED, True)


def test_with_only_stdout_named_both_streams_go_there_in_order(run_script, tmp_path):
    (tmp_path / "log").write_text("0\n")
    files = LogFiles(gethostname(), bytes(tmp_path), b"log", b"", append=True)
    _, output = run_script("echo 1 >&2; echo 2; echo 3 >&2", log_files=files)
    assert ((tmp_path / "log").read_text(), output.stdout) == ("0\n1\n2\n3\n", b"1\n2\n3\n")


def test_a_log_file_is_written_as_the_job_runs_and_one_that_cannot_be_is_named(bench, tmp_path):  # noqa: F811
    (tmp_path / "file").touch()
    files = LogFiles(gethostname(), bytes(tmp_path), b"log", b"file/log")
    bench.start("sh", "-c", "echo up; echo kept >&2; exec sleep 600", log_files=files)
    eventually(lambda: (tmp_path / "log").exists() and (tmp_path / "log").read_text() == "up\n")
    eventually(lambda: bench.executor.logs(KEY, [1, 2]) == [b"p\n", b"pt\n"])
    bench.executor.steer(KEY, ending=Ending.CANCELLED)
    status, output = bench.finish()
    assert (output.stderr, status.remarks) == (
        b"kept\n",
        [f"cannot write {tmp_path}/file/log: File exists"],
    )


def test_a_log_file_on_another_machine_is_written_through_ray(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "gethostname", lambda: "runner")
    (tmp_path / "stdout").write_text("said")
    files = LogFiles(gethostname(), bytes(tmp_path), b"%N.out", b"stdout/x")
    assert log_files.deliver(files, tmp_path) == [f"cannot write {tmp_path}/stdout/x: File exists"]
    assert (tmp_path / "runner.out").read_text() == "said"
    (remark,) = log_files.deliver(LogFiles("gone", bytes(tmp_path), b"out", b""), tmp_path)
    assert remark.endswith("gone cannot be reached")


def test_a_job_that_is_cancelled_while_its_inputs_are_unpacked_never_starts(bench, tmp_path):  # noqa: F811
    bench.start("touch", tmp_path / "ran", inputs=archive_of({"in": b""}))
    bench.executor.steer(KEY, ending=Ending.CANCELLED)
    assert (bench.finish()[0].ending, (tmp_path / "ran").exists()) == (Ending.CANCELLED, False)


def test_a_pilot_waits_longer_for_large_outputs_of_parents(replayed):  # noqa: F811
    (cluster := replayed()).start("true", inputs=[Blob(10**9, name="large", job="a-1")])
    assert cluster.executor._attempts[KEY].to_stage.spare > 500 * SECOND


def test_a_cluster_is_asked_for_more_of_a_log_once_a_poll(replayed):  # noqa: F811
    (cluster := replayed()).sleeper(r"printf '\377@@ 0\nup'; exec sleep 600")
    assert cluster.until(lambda: cluster.executor.logs(KEY, [1, 0])[0]) == b"@@ 0\nup"
    (cluster.tools / "cut").touch()
    cluster.executor._attempts[KEY].logs_ended = [8, 0], 2**62
    assert cluster.executor.logs(KEY, [8, 0]) == [b"", b""]


@pytest.mark.parametrize(
    ("pattern", "of_a_job", "of_a_task"),
    [
        ("slurm-%j.out", "slurm-768.out", "slurm-768.out"),
        ("%A_%a", "768_4294967294", "256_17"),
        ("%x-%u-%N-%9x", "fit-ann-n1-fit", "fit-ann-n1-fit"),
        ("%5j_%3a_%b_%99t", "00768_4294967294_4_0000000000", "00768_017_7_0000000000"),
        ("%%j%q%", "%j%q%", "%j%q%"),
        ("a\\%j", "a%j", "a%j"),
    ],
)
def test_sbatchs_patterns(pattern, of_a_job, of_a_task):
    for array, task, name in ((None, None, of_a_job), (256, 17, of_a_task)):
        symbols = symbols_of(768, array, task, "fit", "ann")
        files = LogFiles("", b"/at/100%j", pattern.encode(), b"", symbols=symbols)
        assert paths_of(files, "n1.example.org") == {"stdout": f"/at/100%j/{name}".encode()}


def test_a_file_of_one_parent_does_not_clash_with_a_folder_of_another():
    made = {"a-1": {"x": b"1", "own": b""}, "a-2": {"x/y": b"2"}}
    archives = [
        Blob(one.size, one.head, job=job)
        for job, files in made.items()
        for one in archive_of(files)
    ]
    assert files_in(archives) == {"a-1/x": b"1", "own": b"", "x/y": b"2"}


@pytest.mark.parametrize("name", ["../outside/x", "link/x", "link/deeper/x"])
def test_nothing_is_unpacked_outside_its_folder(tmp_path, name):
    for folder in ("outside", "to"):
        (tmp_path / folder).mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "outside")
    link = pack(walk(tmp_path / "link", Path("link"), pytest.fail, False), None, pytest.fail)
    with pytest.raises(NotADirectoryError):
        extract(members_of([*link, *archive_of({name: b"1"}), whole(b"")], None), tmp_path / "to")
    assert not os.listdir(tmp_path / "outside")  # noqa: PTH208
