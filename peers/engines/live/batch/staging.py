"""Takes an attempt's command and inputs to its pilot's folder, and brings its logs and outputs back."""

import os
import re
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from peergrid.peers.engines.live.attempt_folders import WORK, shown
from peergrid.peers.engines.live.devices import VISIBLE
from peergrid.peers.engines.live.file_transfer import (
    MAX_STREAM_BYTES,
    STREAMS,
    TAIL_BYTES,
    Invocation,
    Output,
)
from peergrid.peers.engines.live.submission import TASK_VARIABLES
from .shell import NoReply, last_line, quoted
from .workdir import HUNDREDTH, Workdir

# These are the batch system's to set, whatever they were where the job was submitted.
_OF_THE_ALLOCATION = re.compile(
    f"(SLURMD?_|SBATCH_|SRUN_|PBS_|LSB_).*|{VISIBLE}|TMPDIR|HOSTNAME".encode()
)
_SKIPPED = re.compile(r"(?m)^tar: (?:work/)?(.*): (?:Warning: Cannot \w+: (.*)|File removed.*)$")
_PACK_LOGS = f"""rm -rf back; mkdir back; : >back/remarks
for name in {" ".join(STREAMS)}; do
    [[ -f $name ]] || continue
    left_out=$(($(wc -c <$name) - {MAX_STREAM_BYTES + TAIL_BYTES}))
    if ((left_out <= 0)); then ln -s ../$name back/$name; continue; fi
    head -c {MAX_STREAM_BYTES} $name >back/$name
    printf '\\n[%d bytes left out]\\n' $left_out >>back/$name
    tail -c {TAIL_BYTES} $name >>back/$name
    echo "$left_out bytes were left out of the middle of its $name" >>back/remarks
done
"""
_TAR = "LC_ALL=C tar --create --file=- --dereference --hard-dereference --ignore-failed-read"


def stage_in(
    workdir: Workdir, pilot: str, folder: Path, invocation: Invocation, limit: int, grace: int
) -> str | None:
    """Returns what is wrong. It may be repeated. The limits come last, and say that all is there."""

    def send(file: IO[bytes]) -> None:
        with tarfile.open(fileobj=file, mode="w|", dereference=True) as archive:
            archive.add(folder / WORK, WORK)
            for name, text in (("command", _command(invocation)), ("pack", _pack(invocation))):
                (member := tarfile.TarInfo(name)).size = len(content := os.fsencode(text))
                archive.addfile(member, BytesIO(content))

    limits = f"limit={max(1, limit // HUNDREDTH)} grace={grace // HUNDREDTH}"
    script = f"""{workdir.enter}exec 5<&0
        take() {{ cd {pilot} && (set -C; echo {folder.name} >taken || [[ $(<taken) == {folder.name} ]]); }}
        unpack() {{
            rm -rf {WORK} && tar --extract --file=- --no-same-owner --touch <&5 &&
                echo {limits} >limits.new && mv -f limits.new limits
        }}
        step take take && step unpack unpack"""
    replies = workdir.shell.steps(script, send)
    if "unpack" not in replies:
        raise PilotGone
    code, text = replies["unpack"]
    return f"its inputs could not be written: {''.join(text.splitlines()[:1])}" if code else None


class PilotGone(Exception):
    """Its folder is gone, or is another attempt's."""


def stage_out(workdir: Workdir, pilot: str, folder: Path) -> tuple[list[str], list[str]]:
    """Returns remarks, and the outputs that a job with a directory of its own did not make."""
    script = f"{workdir.enter}cd {pilot} && [[ -f pack ]] || exit\n{_PACK_LOGS}source ./pack"
    if (errors := _unpack(workdir, script, folder)) is None:
        return [], ["logs, or they were deleted on the cluster"]
    remarks = (folder / "remarks").read_text().splitlines()
    remarks += [
        f"{name} was not kept: {why or 'it is a link to nothing'}"
        for name, why in _SKIPPED.findall(errors)
    ]
    return remarks, list(
        map(shown, map(os.fsdecode, (folder / "missing").read_bytes().split(b"\0")[:-1]))
    )


def logs_so_far(workdir: Workdir, pilot: str) -> Output:
    script = f"""{workdir.enter}cd {pilot} && back=$(mktemp -d back.XXXXXX) || exit
        for name in {" ".join(STREAMS)}; do head -c {MAX_STREAM_BYTES} $name >$back/$name; done
        {_TAR} -C $back {" ".join(STREAMS)}; rm -rf $back"""
    with TemporaryDirectory() as folder:
        if _unpack(workdir, script, Path(folder)) is None:
            return Output()
        stdout, stderr = (Path(folder, name).read_bytes() for name in STREAMS)
        return Output(stdout, stderr)


def _unpack(workdir: Workdir, script: str, folder: Path) -> str | None:
    """Returns the script's errors, or None if it sent nothing."""

    def safe(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        return tarfile.data_filter(member, path) if member.isfile() or member.isdir() else None

    with workdir.shell.run(script) as (output, size, errors):
        if not size:
            return None
        try:
            with tarfile.open(fileobj=output, mode="r|") as archive:
                archive.extractall(folder, filter=safe)
        except tarfile.TarError as error:
            raise NoReply(last_line(errors) or str(error)) from None
        return errors


def _command(invocation: Invocation) -> str:
    """Values are set by the shell where it can, since all users of a node can see arguments."""
    directory, lines, others = quoted(invocation.directory or WORK), [], []
    lines.append(
        f"cd -- {directory} || {{ echo 'Do the sites share that folder?' >&2; exit 126; }}"
    )
    for name, value in invocation.environment.items():
        is_inherited = invocation.directory and name not in TASK_VARIABLES
        if name == b"PWD" or (is_inherited and _OF_THE_ALLOCATION.fullmatch(name)):
            continue
        if re.fullmatch(rb"[A-Za-z_]\w*", name):
            lines.append(f"export {quoted(name + b'=' + value)} 2>/dev/null")
        else:
            others.append(name + b"=" + value)
    through = f"""/usr/bin/env -- {quoted(*others)} "$BASH" -c 'exec -- "$@"' peergrid """ * bool(
        others
    )
    return "\n".join([*lines, f"exec -- {through}{quoted(*invocation.command)}\n"])


def _pack(invocation: Invocation) -> str:
    """An output is a name if there is such a file, and otherwise a pattern."""
    send = (
        ""
        if invocation.directory
        else f"""printf '{WORK}/%s\\0' "${{found[@]}}" >>"$back/names\""""
    )
    return f"""back=$PWD/back; : >"$back/names"; : >"$back/missing"
        (
            shopt -s globstar nullglob; IFS=
            cd -- {quoted(invocation.directory or WORK)}; is_lost=$?
            for pattern in {quoted(*invocation.outputs)}; do
                found=()
                if ((is_lost)); then :; elif [[ -e $pattern ]]; then found=("$pattern"); else
                    for name in $pattern; do [[ -e $name ]] && found+=("$name"); done
                fi
                if ((${{#found[@]}})); then {send or ":"}; else printf '%s\\0' "$pattern" >>"$back/missing"; fi
            done
        )
        {_TAR} --null --files-from=back/names -C back $(cd back; ls | grep -vx names)"""
