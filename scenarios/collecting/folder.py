"""Writes a collection to its folder. An earlier collection stays until the new one is ready."""

import json
import os
import shlex
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zoneinfo import ZoneInfo

from peergrid.scenarios.errors import InputError, RunError, some
from peergrid.scenarios.readers.collected import COLLECTED_FILES, COLLECTED_JSON, FORMAT
from .collect import Collection


def check_folder(folder: Path) -> None:
    """Refuses a folder that cannot be written, or that holds anything but an earlier collection."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(f"--out {folder}: {nearest} is not a folder that you can write in")
    names = {path.name for path in folder.glob("*")} - {".DS_Store"}
    if others := names - set(COLLECTED_FILES) if COLLECTED_JSON in names else names:
        raise InputError(
            f"--out {folder}: it holds files that were not collected ({some(sorted(others))}). "
            "Choose a new folder"
        )


def write_folder(collection: Collection, folder: Path) -> None:
    contents: dict[str, Iterable[str]] = {
        f"{name}.txt": [content] if isinstance(content, str) else content.printed()
        for name, content in collection.files.items()
    }
    contents[COLLECTED_JSON] = [json.dumps(_record(collection), indent=2), "\n"]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=folder) as drafts:
            for name, lines in contents.items():
                with Path(drafts, name).open("w", encoding="utf-8", newline="") as file:
                    file.writelines(lines)
                if not collection.is_anonymized:
                    Path(drafts, name).chmod(0o600)
            if not collection.is_anonymized and folder.stat().st_uid == os.getuid():
                folder.chmod(0o700)
            try:
                _put_in_place(Path(drafts), folder, list(contents))
            except KeyboardInterrupt:  # Stopping here would leave a mix of two collections.
                _put_in_place(Path(drafts), folder, list(contents))
    except OSError as error:
        raise RunError(f"{folder} cannot be written: {error.strerror}") from None


def _put_in_place(drafts: Path, folder: Path, names: list[str]) -> None:
    for name in COLLECTED_FILES:
        if name not in names:
            (folder / name).unlink(missing_ok=True)
        elif (drafts / name).exists():
            (drafts / name).replace(folder / name)


def _record(collection: Collection) -> dict[str, Any]:
    zone = collection.zone
    times = {
        "since": collection.since,
        "until": collection.until,
        "collected_at": collection.collected_at,
    }
    return {
        "format": FORMAT,
        "cluster": collection.cluster,
        "timezone": zone.key if isinstance(zone, ZoneInfo) else None,
        **{name: datetime.fromtimestamp(time, zone).isoformat() for name, time in times.items()},
        "slurm_version": collection.version,
        "anonymized": collection.is_anonymized,
        "prefix": shlex.join(collection.prefix) or None,
        "commands": {
            f"{name}.txt": shlex.join(words) for name, words in collection.commands.items()
        },
        "gaps": [
            {"file": f"{gap.name}.txt", "kind": gap.kind, "message": gap.message}
            for gap in collection.gaps
        ],
    }
