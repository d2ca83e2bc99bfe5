"""Names, checks and writes result folders.

An old result is replaced only once the new result is whole. No other file in the folder is touched,
and a file that peergrid did not write is never overwritten.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from polars.exceptions import ComputeError

from peergrid.scenarios.errors import InputError, RunError

SCENARIO_FILE = "scenario.resolved.toml"
WORKLOAD_FILE, BASELINE_FILE, REPORT_FILE = "workload.parquet", "baseline.parquet", "report.html"
MESSAGES_FILE, WAITING_FILE = "messages.parquet", "waiting.csv"
# The last file of each list below marks a folder as a result, so it is put in place last.
RUN_FILES = (
    "jobs.csv",
    "allocations.csv",
    "shares.csv",
    "metrics.csv",
    "changes.csv",
    WAITING_FILE,
    "faults.csv",
    "workflows.csv",
    "history.parquet",
    MESSAGES_FILE,
    WORKLOAD_FILE,
    BASELINE_FILE,
    SCENARIO_FILE,
    REPORT_FILE,
    "summary.json",
)
COMPARISON_FILES = ("changes.csv", WAITING_FILE, BASELINE_FILE, "summary.json")
SWEEP_FILES = ("sweep.csv", REPORT_FILE, "sweep.json")
WHATIF_FILES = ("changes.csv", REPORT_FILE, "summary.json")
WHATIF_RUNS = ("before", "after")  # A what-if keeps its two runs in folders of these names.
SWEEP_FORMAT = 1
# These are in bytes. The limit on a path leaves room for the names of the files within.
_LONGEST_NAME, _LONGEST_PATH = 255, 3800


class Saves:
    """Remembers the folders in which a result in memory has been saved.

    Another result may replace it there, so a digest of the file that marks each folder is kept too.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self._marker = files[-1]
        self._digests: list[tuple[Path, bytes | None]] = []

    def add(self, folder: Path) -> None:
        # The absolute path still serves after a change of the working folder.
        digest = self._digest(folder)
        self._digests += [(folder.absolute(), digest), (folder, digest)]

    def latest(self) -> Path | None:
        """Return the last of those folders that still holds the result."""
        held = (at for at, then in reversed(self._digests) if then and self._digest(at) == then)
        return next(held, None)

    def _digest(self, folder: Path) -> bytes | None:
        try:
            with (folder / self._marker).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError:
            return None


def new_folder(source: str) -> Path:
    """Return the path of a folder under results/ that does not exist yet."""
    name = re.sub(r"[^\w-]+", "-", Path(source.split(", ")[0]).name.split(".")[0]) or "run"
    stem = f"{name[:50]}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("results", f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(folder for folder in candidates if not folder.exists())


def check_name(out: Path) -> None:
    """Refuse a path that no file system could have."""
    if b"\0" in os.fsencode(out):
        raise InputError(f"--out {out}: a name cannot have a NUL in it")
    if max(map(len, os.fsencode(out).split(b"/"))) > _LONGEST_NAME:
        raise InputError(f"--out {out}: a name is over the limit of {_LONGEST_NAME} bytes")
    if len(os.fsencode(out.absolute())) > _LONGEST_PATH:
        raise InputError(f"--out {out}: the path is over the limit of {_LONGEST_PATH:,} bytes")


def check_writable(folder: Path, files: Sequence[str]) -> None:
    """Raise InputError if these files cannot be written in the folder.

    It is also raised if they would replace files that are not from an earlier result of the same
    kind.
    """
    check_name(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"--out {folder}: {nearest} is a file: name a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out {folder}: no permission to write in {nearest}")
    wanted = "sweep" if files == SWEEP_FILES else "what-if" if files == WHATIF_FILES else "run"
    kind = kind_of_result(folder) if files else None
    if kind not in (None, wanted):
        raise InputError(f"--out {folder}: it holds a {kind}'s result: choose another folder")
    for name in WHATIF_RUNS if wanted == "what-if" else ():
        check_writable(folder / name, RUN_FILES)
    in_the_way = [name for name in files if (folder / name).exists()]
    if in_the_way and not kind:
        raise InputError(
            f"--out {folder}: its {in_the_way[0]} is not from an earlier result, and would be "
            "overwritten: choose another folder"
        )


@contextmanager
def replacing(folder: Path, files: Sequence[str]) -> Iterator[Path]:
    """Yield a draft folder to write the files in, and move them into `folder` if all goes well.

    Any of the `files` that the draft lacks is removed from `folder`, since it belongs to the old
    result.
    """
    check_writable(folder, files)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
            yield Path(draft)
            stale = [name for name in files if not Path(draft, name).exists()]
            try:
                _move(Path(draft), folder, files, stale)
            # Finish the move even after Ctrl-C, since a mixture of two results would be worthless.
            except KeyboardInterrupt:
                _move(Path(draft), folder, files, stale)
                raise
    except OSError as error:
        raise RunError(f"cannot write the results in {folder}: {error}") from None
    # polars raises this when the disk fills up while it writes Parquet.
    except ComputeError as error:
        if not (cause := str(error).partition("IO error: ")[2]):
            raise
        raise RunError(f"cannot write the results in {folder}: {cause}") from None


def _move(draft: Path, folder: Path, files: Sequence[str], stale: Sequence[str]) -> None:
    for name in files:
        if name in stale:
            (folder / name).unlink(missing_ok=True)
        elif (draft / name).exists():
            (draft / name).replace(folder / name)


def kind_of_result(folder: Path) -> str | None:
    """Return "run", "sweep" or "what-if" if peergrid wrote such a result in the folder."""
    for marker, kinds in (
        (SWEEP_FILES[-1], {"runs": "sweep"}),
        (RUN_FILES[-1], {"run": "run", "after": "what-if"}),
    ):
        try:
            content = json.loads((folder / marker).read_bytes())
        except (OSError, ValueError, RecursionError):
            continue
        for key, kind in kinds.items():
            if isinstance(content, dict) and "format" in content and key in content:
                return kind
    return None
