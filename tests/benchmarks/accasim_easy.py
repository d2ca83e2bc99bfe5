"""Runs AccaSim's EASY on a sorted SWF log, for speed only: python accasim_easy.py LOG CPUS DIR."""

import collections
import collections.abc
import json
import sys
from pathlib import Path

collections.Mapping = collections.abc.Mapping  # AccaSim predates Python 3.10


def main(log, cpus, folder):
    from accasim.base.allocator_class import FirstFit
    from accasim.base.scheduler_class import EASYBackfilling
    from accasim.base.simulator_class import Simulator

    # One big node: placing jobs on many small ones would be work that peergrid does not do.
    machine = {
        "groups": {"all": {"core": int(cpus), "mem": 10**15}},
        "resources": {"all": 1},
        "equivalence": {"processor": {"core": 1}},
        "start_time": 0,
    }
    config = Path(folder, "machine.json")
    config.write_text(json.dumps(machine))
    Simulator(
        log,
        str(config),
        EASYBackfilling(FirstFit()),
        scheduling_output=False,
        RESULTS_FOLDER_PATH=folder,
    ).start_simulation()


if __name__ == "__main__":
    main(*sys.argv[1:])
