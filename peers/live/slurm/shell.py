"""Runs scripts on a cluster's login node, through the user's *prefix*, such as `ssh cluster`.

The prefix is only ever given the word `bash`, and the script comes on standard input. So the script
needs no second layer of quoting, even if the prefix passes its arguments through a shell, as `ssh`
does.

A refused login is not tried again until the user says so, since computing centres ban an address
after a few failed logins. All the threads and processes of a grid that use one prefix log in one at
a time. A refusal is kept in the state folder, so that it outlasts a restart, `up` and `down`.
"""

import os
import re
import secrets
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib.resources import files
from mmap import ACCESS_READ, mmap
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from peergrid.peers.journal.private_files import lock, make_private
from peergrid.peers.outcome import EngineError
from peergrid.policies.model.chance import digest

# ssh prints these messages when the server refuses a login. Its "connect to host" errors are left
# out, because they mean that the server was never reached.
_REFUSAL = re.compile(
    r"(?im)^(?!ssh: connect to ).*(?:permission denied|access denied|authentication fail"
    r"|too many (?:authentication|logins)|no (?:more|supported) authentication methods"
    r"|host key verification failed|host identification has changed"
    r"|(?:ticket|credentials?|certificate|password|account|token) (?:has |have |is )?expired"
    r"|account (?:is |has been )?(?:locked|disabled)|account is currently not available"
    r"|password change required|no kerberos credentials).*"
)
# This matches a prompt for a password or a code. A login banner may have the same words, so they
# count only in the last line that a failed login printed.
_PROMPT = re.compile(r"(?i)(password|passphrase|passcode|code|token|\botp\b|\bpin\b).*[:?]$")

# A call is given up when no byte has moved for this long, as when a connection is cut silently.
STALL_SECONDS = 40.0
_LOGIN_CHECK_SECONDS = 0.01
_FUNCTIONS = files(__package__).joinpath("functions.sh").read_text(encoding="utf-8")


class LoginRefused(EngineError):
    """The cluster refused the login, so nothing has run."""


class Stop:
    """A file that says why logins or pilots have been stopped. `peergrid resume` removes it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def reason(self) -> str | None:
        try:
            # On a full disk the file is made, and stays empty.
            return self._path.read_text(encoding="utf-8") or "the reason could not be saved"
        except FileNotFoundError:
            return None

    def set(self, reason: str) -> None:
        self._path.write_text(reason, encoding="utf-8")

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


class Login:
    """Lets one connection log in at a time, and remembers if a login was refused.

    Both are done with files, which all the threads and processes that use one prefix share.
    """

    def __init__(self, state: Path, prefix: Sequence[str], site: str) -> None:
        self._lock, self._site = state / "logins" / f"{digest(repr(list(prefix))):016x}", site
        self.stop = Stop(self._lock.with_suffix(".refused"))

    @property
    def problem(self) -> str | None:
        reason = self.stop.reason
        return reason and (
            f"its login was refused ({reason}), and is not tried again. "
            f"Once you can log in, run peergrid resume {self._site}"
        )

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Holds the lock while a connection logs in.

        If the block raises LoginRefused, all later logins are stopped.
        """
        make_private(self._lock.parent)
        descriptor = lock(self._lock, wait=True)
        assert descriptor is not None
        try:
            if problem := self.problem:
                raise LoginRefused(problem)
            try:
                yield
            except LoginRefused as refusal:
                self.stop.set(str(refusal))
                raise LoginRefused(self.problem) from None
        finally:
            os.close(descriptor)


def refusal_in(said: str) -> str | None:
    """Returns the line that tells of a refusal, in what a prefix printed before it failed."""
    if found := _REFUSAL.findall(said):
        return str(found[-1]).strip()
    last = "".join(said.strip().splitlines()[-1:])
    return last if _PROMPT.search(last) else None


class NoReply(EngineError):
    """The answer did not arrive. The script may have run, in part or in full."""


class Unreachable(NoReply):
    """No login was seen to succeed, so other calls would fare no better."""


class Reply(NamedTuple):
    """The exit code and the output of one step of a script."""

    code: int
    text: str


class Replies(dict[str, Reply]):
    """The replies of a script's steps, by name. Asking for a missing one raises NoReply."""

    def __missing__(self, step: str) -> Reply:
        raise NoReply("its answer broke off")


class Shell:
    """Runs bash scripts on one cluster. They may call the functions in `functions.sh`.

    A script may stay silent for `thinking_seconds` longer than a connection otherwise may.
    """

    def __init__(
        self,
        prefix: Sequence[str],
        environment: Mapping[str, str],
        scratch: Path | None = None,
        login: Login | None = None,
        thinking_seconds: float = 0,
    ) -> None:
        self._thinking_seconds = thinking_seconds
        self._command, self._scratch = [*prefix, "bash"], scratch
        self._login = login if prefix else None
        # Nobody is there to type a password. Without these settings, ssh would open a window to ask
        # for one, or would send three empty passwords.
        self._environment = {"SSH_ASKPASS_REQUIRE": "never", **environment}
        if Path(self._command[0]).name == "ssh":
            self._command.insert(1, "-oNumberOfPasswordPrompts=1")

    def steps(self, script: str, send: Callable[[IO[bytes]], None] | None = None) -> Replies:
        """Runs a script, and returns the reply to each `step NAME COMMAND...` that it reached."""
        with self.run(script, send) as (output, size, errors):
            text = output.read(size).decode(errors="replace")
        found = re.findall(r"(?ms)^@@ (\S+)\n(.*?)\n@@ (\d+)$", text)
        if not found:
            raise NoReply(last_line(errors) or "it gave no answer")
        return Replies({name: Reply(int(code), said.strip()) for name, said, code in found})

    @contextmanager
    def run(
        self, script: str, send: Callable[[IO[bytes]], None] | None = None
    ) -> Iterator[tuple[IO[bytes], int, str]]:
        """Runs a script, and yields its output as a file, the size of that output, and its errors.

        `send` writes the script's standard input.
        """
        # The mark frames the output, since a login may print anything before and after it.
        mark = secrets.token_hex(16)
        whole = f"{{ echo {mark}; (\n{_FUNCTIONS}{script}\n); echo {mark}; exit; }}\n"
        with self._file() as given, self._file() as output, self._file() as errors:
            given.write(os.fsencode(whole))
            if send:
                send(given)
            given.seek(0)
            line = f"{mark}\n".encode()
            with self._login.turn() if self._login else nullcontext():
                process = self._log_in(given, output, errors, line)
            code = self._wait(process, given, output)
            said = _text_of(errors)
            first, last = _between(output, line)
            if last < first:
                raise NoReply(last_line(said) or f"{self._command[0]} ended with code {code}")
            output.seek(first)
            yield output, last - first, said

    def _file(self) -> IO[bytes]:
        return TemporaryFile(buffering=0, dir=self._scratch)

    def _log_in(
        self, given: IO[bytes], output: IO[bytes], errors: IO[bytes], mark: bytes
    ) -> subprocess.Popen[bytes]:
        """Starts the prefix, and returns once the script has printed its first mark."""
        try:
            process = subprocess.Popen(
                self._command,
                stdin=given,
                stdout=output,
                stderr=errors,
                env=self._environment,
                start_new_session=True,  # It gets no terminal at which to ask for a password.
            )
        except OSError as error:
            raise Unreachable(f"cannot run {self._command[0]}: {error.strerror}") from None
        give_up = time.monotonic() + STALL_SECONDS
        with _killed_on_interrupt(process):
            while True:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_LOGIN_CHECK_SECONDS)
                if _between(output, mark)[1] >= 0:
                    return process
                if process.returncode is not None or time.monotonic() > give_up:
                    break
        how = "hangs" if process.returncode is None else f"ended with code {process.returncode}"
        if process.returncode == 0:
            how += " and ran nothing: it must pass on its standard input, as docker exec -i does"
        _kill(process)
        said = _text_of(errors)
        if refusal := refusal_in(said) or refusal_in(_text_of(output)):
            raise LoginRefused(refusal)
        raise Unreachable(last_line(said) or f"{self._command[0]} {how}")

    def _wait(self, process: subprocess.Popen[bytes], given: IO[bytes], output: IO[bytes]) -> int:
        """Returns the exit code. Kills the process if it stops both reading and writing."""
        before = None
        with _killed_on_interrupt(process):
            while True:
                moved = sum(os.lseek(file.fileno(), 0, os.SEEK_CUR) for file in (given, output))
                if moved == before:
                    break
                before = moved
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(STALL_SECONDS + self._thinking_seconds)
        _kill(process)
        raise NoReply(f"{self._command[0]} hangs")


def quoted(*words: str | bytes) -> str:
    return shlex.join(map(os.fsdecode, words))


def clock_in(text: str) -> int:
    """Returns the number that `date` printed, among any warnings."""
    if not (found := re.search(r"(?m)^\d+$", text)):
        raise NoReply(last_line(text) or "it does not tell the time")
    return int(found[0])


def last_line(text: str) -> str:
    return "".join(text.strip().splitlines()[-1:])


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def _killed_on_interrupt(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Passes Ctrl-C on to a process that has no terminal, and so would not hear of it."""
    try:
        yield
    except KeyboardInterrupt:
        _kill(process)
        raise


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _between(output: IO[bytes], mark: bytes) -> tuple[int, int]:
    """Returns the offsets at which the first mark ends and the last mark begins.

    The second offset is -1 if there is no mark.
    """
    if not os.fstat(output.fileno()).st_size:
        return 0, -1
    with mmap(output.fileno(), 0, access=ACCESS_READ) as content:
        return content.find(mark) + len(mark), content.rfind(mark)
