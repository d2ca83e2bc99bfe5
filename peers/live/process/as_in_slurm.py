"""What a site without Slurm gives a script that was made for it: Slurm's variables, and `srun`."""

import os
import socket
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from peergrid.policies.model.job import Job
from peergrid.policies.model.sbatch.variables import TOOLS, of_a_script

_SRUN = files(__package__).joinpath("srun.sh").read_bytes()


def slurm_variables(job: Job, site: str, folder: str, gpus: list[str]) -> dict[str, str]:
    host = socket.gethostname().partition(".")[0]
    return of_a_script(job, site, folder, gpus, host, (os.getuid(), os.getgid()))


def path_with_srun(variables: Mapping[bytes, bytes], folder: Path) -> bytes:
    """Writes `srun` in the attempt's folder, and returns a PATH that finds it first."""
    _write_program(folder / TOOLS / "srun", _SRUN)
    return os.fsencode(folder / TOOLS) + b":" + variables.get(b"PATH", os.fsencode(os.defpath))


def write_script(folder: Path, original: bytes, content: bytes) -> bytes:
    """Returns the path of the copy, which has the same name."""
    _write_program(path := folder / "script" / Path(os.fsdecode(original)).name, content)
    return os.fsencode(path)


def _write_program(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o700)
