"""Opens a run's result folder, or a live grid's state folder as if it were one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from peergrid.scenarios.results.history import History
from peergrid.scenarios.run.live.history import LiveHistory
from peergrid.scenarios.run.live.state import is_state


def history_in(folder: Path) -> History:
    return LiveHistory(folder).result._history if is_state(folder) else History.read(folder)


@contextmanager
def as_result(folder: Path) -> Iterator[Path]:
    if not is_state(folder):
        yield folder
        return
    with TemporaryDirectory() as result:
        LiveHistory(folder).result.save(result)
        yield Path(result)
