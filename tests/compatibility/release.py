"""The released source, unpacked from git, and a way to run Python on it."""

import os
import subprocess
import sys
from pathlib import Path

COMMIT = "ddcdc1ea84c4ce488b595b96931e0e48fe1439f5"
ROOT = Path(__file__).parents[2]


def unpack(folder):
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def python_on(source, *arguments, **options):
    """Its package comes first on the path, so it hides the peergrid that is installed."""
    environment = os.environ | {"PYTHONPATH": str(Path(source, "src")), "LOGNAME": "user"}
    subprocess.run([sys.executable, *map(str, arguments)], env=environment, check=True, **options)
