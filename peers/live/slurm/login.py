"""Keeps a refused login from being tried again, since centres ban an address after a few.

All the threads and processes of a grid that use one prefix log in one at a time. A refusal is
kept in the state folder, so that neither a restart nor `up` or `down` tries again.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from peergrid.peers.journal.private_files import lock, make_private
from peergrid.peers.simulation.outcome import EngineError
from peergrid.policies.model.chance import digest

# ssh says these of a login that reached the server. Its "connect to host" errors never did.
_REFUSAL = re.compile(
    r"(?im)^(?!ssh: connect to ).*(?:permission denied|access denied|authentication fail"
    r"|too many (?:authentication|logins)|no (?:more|supported) authentication methods"
    r"|host key verification failed|host identification has changed"
    r"|(?:ticket|credentials?|certificate|password|account|token) (?:has |have |is )?expired"
    r"|account (?:is |has been )?(?:locked|disabled)|account is currently not available"
    r"|password change required|no kerberos credentials).*"
)
# A banner may have these words too, so they count only where a login stopped at them.
_PROMPT = re.compile(r"(?i)(password|passphrase|passcode|code|token|\botp\b|\bpin\b).*[:?]$")


class LoginRefused(EngineError):
    """Nothing has run."""


class Stop:
    """A reason to stop something, kept in a file until the user resumes it."""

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
        """Held while a connection logs in. A LoginRefused from within stops all later ones."""
        make_private(self._lock.parent)
        held = lock(self._lock, wait=True)
        assert held is not None
        try:
            if problem := self.problem:
                raise LoginRefused(problem)
            try:
                yield
            except LoginRefused as refusal:
                self.stop.set(str(refusal))
                raise LoginRefused(self.problem) from None
        finally:
            os.close(held)


def refusal_in(said: str) -> str | None:
    """The line that tells of a refusal, in what a prefix printed before it failed to log in."""
    if found := _REFUSAL.findall(said):
        return str(found[-1]).strip()
    last = "".join(said.strip().splitlines()[-1:])
    return last if _PROMPT.search(last) else None
