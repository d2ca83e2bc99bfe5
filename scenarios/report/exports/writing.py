"""Where exported files go: one for each site, in a folder, unless one file is named."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from peergrid.scenarios.errors import InputError, RunError, some
from peergrid.scenarios.results.folder import check_name


def names_one_file(out: Path, ending: str) -> bool:
    check_name(out)
    return out.suffix.lower() == Path(f"x{ending}").suffix and not out.is_dir()


def write_files(by_site: Mapping[str, bytes], ending: str, out: Path) -> list[Path]:
    """Overwrites nothing, since an export has no mark by which to tell it from a user's log."""
    if not by_site:
        raise InputError("no job ran, so there is nothing to export")
    if names_one_file(out, ending):
        if len(by_site) > 1:
            raise InputError(f"--out {out}: each of {some(by_site)} gets a file: name a folder")
        paths = [out]
    else:
        paths = [out / f"{stem}{ending}" for stem in _stems(list(by_site))]
    files = dict(zip(paths, by_site.values(), strict=True))
    try:
        for path, content in files.items():
            if path.exists() and path.read_bytes() != content:
                raise InputError(f"--out {out}: {path} exists: remove it, or choose another place")
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise RunError(f"cannot write {error.filename or out}: {error.strerror}") from None
    return paths


def _stems(names: list[str]) -> list[str]:
    safe = [re.sub(r"[^\w.-]|^\.", "_", name)[:60] for name in names]
    uses = Counter(map(str.casefold, safe))
    return [s if uses[s.casefold()] == 1 else f"{s}+{n}" for n, s in enumerate(safe, 1)]
