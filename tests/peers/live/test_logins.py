"""A refused login is tried once. The prefix is a script that fails as ssh does."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from peergrid import LiveGrid
from peergrid.peers.live.slurm import shell
from peergrid.peers.live.slurm.shell import Login, LoginRefused, Shell, Unreachable
from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.live.clusters import ClusterHardware
from peergrid.scenarios.live.layout import config_for
from peergrid.scenarios.live.state import StateFolder
from tests.peers.live.slurm_answers import saved_answers

DENIED = "me@login1: Permission denied (publickey,gssapi-with-mic)."
SSH = """#!/bin/bash
cd "${0%/*}"; echo "$@" >>tries
[[ -e says ]] && { cat says >&2; sleep $(<takes); exit 255; }
scontrol() { [[ $* == *nodes ]] && cat hardware; true; }
export -f scontrol
exec bash
"""


class PretendSsh:
    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state"
        self.prefix = [str(folder / "ssh"), "login1"]
        (folder / "hardware").write_text(saved_answers()["hardware"][1] + "\n")
        (folder / "ssh").write_text(SSH)
        (folder / "ssh").chmod(0o755)

    @property
    def tries(self):
        return (self.folder / "tries").read_text().splitlines()

    def fail(self, message, seconds=0):
        (self.folder / "says").write_text(message)
        (self.folder / "takes").write_text(str(seconds))

    def mend(self):
        (self.folder / "says").unlink()

    def call(self, script="step a echo hello"):
        """As from a new process."""
        login = Login(self.state, self.prefix, "campus")
        return Shell(self.prefix, os.environ, login=login).steps(script)["a"]


@pytest.fixture
def ssh(tmp_path):
    return PretendSsh(tmp_path)


@pytest.mark.parametrize(
    "message",
    [
        DENIED,
        f"{DENIED}\r\nConnection closed by UNKNOWN port 65535\r\n",
        "Received disconnect from login1:2: Too many authentication failures\nDisconnected",
        "@ WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED! @\nHost key verification failed.",
        "Unspecified GSS failure.  Minor code may provide more information\nTicket expired",
        "WARNING: Your password has expired.\nPassword change required but no TTY available.",
        "Your account has expired; please contact your system administrator.\nConnection closed",
        "Duo two-factor login for me\n\nPasscode or option (1-2): ",
    ],
)
def test_a_refused_login_is_tried_once(ssh, message):
    ssh.fail(message)
    for _ in range(3):
        with pytest.raises(LoginRefused, match="peergrid resume campus"):
            ssh.call()
    assert ssh.tries == ["-oNumberOfPasswordPrompts=1 login1 bash"]


@pytest.mark.parametrize(
    "message",
    [
        "ssh: connect to host login1 port 22: Connection timed out",
        "ssh: connect to host login1 port 22: Permission denied",  # by this machine's firewall
        "ssh: Could not resolve hostname login1: Temporary failure in name resolution",
        "Never share your password:\nkex_exchange_identification: read: Connection reset by peer",
    ],
)
def test_a_network_that_is_down_is_tried_again(ssh, message):
    ssh.fail(message)
    with pytest.raises(Unreachable):
        ssh.call()
    ssh.mend()
    assert ssh.call().text == "hello"


def test_a_prompt_that_nobody_answers_is_a_refusal(ssh, monkeypatch):
    monkeypatch.setattr(shell, "STALL_SECONDS", 0.5)
    ssh.fail("Verification code: ", seconds=600)
    with pytest.raises(LoginRefused, match="Verification code"):
        ssh.call()


def test_what_a_script_prints_is_no_refusal(ssh):
    with pytest.raises(shell.NoReply):
        ssh.call("echo 'mkdir: Permission denied' >&2; kill -KILL 0")
    assert ssh.call().text == "hello"


def test_calls_that_begin_together_are_refused_once(ssh):
    ssh.fail(DENIED, seconds=0.1)
    with ThreadPoolExecutor(7) as threads:
        calls = [threads.submit(ssh.call) for _ in range(7)]
    assert ({type(call.exception()) for call in calls}, len(ssh.tries)) == ({LoginRefused}, 1)


def test_a_long_call_does_not_keep_others_from_logging_in(ssh):
    os.mkfifo(ssh.folder / "pipe")
    with ThreadPoolExecutor(2) as threads:
        reader = threads.submit(ssh.call, "step a cat pipe")
        threads.submit(ssh.call, "step a tee pipe")
    assert reader.result().code == 0


def test_up_and_down_try_once_until_the_site_is_resumed(ssh, scenario):
    sites = {"campus": {"backend": "slurm", "slurm": {"prefix": ssh.prefix}}, "pc": {"nodes": 1}}
    hardware, state = ClusterHardware(ssh.state), StateFolder(ssh.state)
    for _ in range(2):  # as `up` does
        config = config_for(scenario(sites), None, [], hardware)
    state.save(config)
    ssh.fail(DENIED)
    grid = LiveGrid(ssh.state, notify=(notices := []).append)
    for _ in range(2):
        config_for(scenario(sites), config, notices, ClusterHardware(ssh.state))
        grid.down()
    assert (len(ssh.tries), sum("peergrid resume campus" in n for n in notices)) == (2, 4)
    ssh.mend(), grid.resume("campus")
    assert ssh.call().text == "hello"
    with pytest.raises(InputError, match="pc is not a Slurm site"):
        grid.resume("pc")


def test_a_new_site_whose_login_is_refused_can_be_tried_again_by_hand(ssh, scenario):
    campus = scenario({"campus": {"backend": "slurm", "slurm": {"prefix": ssh.prefix}}})
    ssh.fail(DENIED)
    with pytest.raises(RunError, match="Permission denied"):
        config_for(campus, None, [], ClusterHardware(ssh.state))
    assert (len(ssh.tries), ssh.state.exists()) == (1, False)
