"""The same text is a different amount in each batch system's dialect."""

import pytest

from peergrid.policies.model.units import (
    GRID_ENGINE,
    PBS,
    PLAIN,
    SBATCH,
    SLURM,
    SLURM_COUNT,
    SUBMIT,
    duration,
    size,
)


@pytest.mark.parametrize(
    ("text", "dialect", "seconds"),
    [
        ("30", PLAIN, 30),
        ("30", SLURM, 1800),
        ("30", PBS, 30),
        ("1:30", SLURM, 90),
        ("0-1:30", SBATCH, 5400),
        ("1-02:00:00", PLAIN, 93600),
        ("1:02:00:00", PBS, 93600),
        ("2::", GRID_ENGINE, 7200),
    ],
)
def test_durations(text, dialect, seconds):
    assert duration(text, dialect) == seconds


@pytest.mark.parametrize(
    ("text", "dialect", "amount"),
    [
        ("4GB", SUBMIT, 4e9),
        ("4G", SUBMIT, 2**32),
        ("4GB", SBATCH, 2**32),
        ("4", SLURM, 2**22),
        ("4", SLURM_COUNT, 4),
        ("4kw", PBS, 2**15),
        ("4g", GRID_ENGINE, 4e9),
        ("4G", GRID_ENGINE, 2**32),
    ],
)
def test_sizes(text, dialect, amount):
    assert size(text, dialect) == amount


@pytest.mark.parametrize(
    ("parse", "text", "dialect"),
    [(duration, "2h", SLURM), (duration, "2::", PBS), (size, "4G", PLAIN), (size, "1.5G", SBATCH)],
)
def test_another_dialects_form_is_refused(parse, text, dialect):
    with pytest.raises(ValueError, match="is not"):
        parse(text, dialect)
