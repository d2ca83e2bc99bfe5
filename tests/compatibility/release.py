"""The released source, unpacked from git, and a way to run Python on it."""

import os
import subprocess
import sys
from pathlib import Path

COMMIT = "87a2f36966b1012686b6c92bfab5376d1e859648"
ROOT = Path(__file__).parents[2]


def unpack(folder):
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def python_on(source, *arguments, **options):
    """`source` comes first on the path, so it hides the peergrid that is installed."""
    environment = os.environ | {"PYTHONPATH": str(source), "LOGNAME": "user"}
    subprocess.run([sys.executable, *map(str, arguments)], env=environment, check=True, **options)
