"""Gives each real name a numbered one, such as `user07`, that is not computed from the name.

The numbers depend on all the names. So the files are gone through twice: the first time only notes
their names, and after `settle` the second time replaces them.
"""

import re
import secrets
from collections import defaultdict

from peergrid.scenarios.readers.host_names import natural

# Slurm gives these names a meaning, and every cluster has them.
_KEPT = {("account", "root"), ("qos", "normal")}
# Slurm prints these in place of a name.
NO_NAME = {"", "(null)", "N/A", "n/a", "None", "NONE", "ALL", "Unknown", "None assigned"}
_IGNORING_CASE = {"account", "qos", "cluster", "gpu"}
# The order of these names can decide where a job runs, so their numbers keep it.
_ORDERED = {"node", "partition", "feature", "gpu"}
# A simulation takes a name of these kinds to mean the same thing at every site. Each collection
# adds a random tag to them, so that the first account of one cluster is not taken for the first
# account of another.
_TAGGED = {"account", "feature", "gpu"}
_PART_OF_A_MODEL = (
    r"(?:[abhklmptv]|gh|gb|mi|rtx|rtxa|gtx)\d{1,4}(?:s|x|a|ti)?|\d{1,3}gb?|\d{4}(?:ti)?"
    r"|nvidia|amd|tesla|geforce|quadro|rtx|gtx|ti|ada|pcie|nvl|sxm\d?|hbm\de?"
)
_GPU_MODEL = re.compile(rf"(?i)(?:{_PART_OF_A_MODEL})(?:[-_.](?:{_PART_OF_A_MODEL}))*")


class Pseudonyms:
    def __init__(self) -> None:
        self._names = defaultdict[str, dict[str, str]](dict)
        self._tag = secrets.token_hex(2)
        self._in_order: dict[str, int] = {}

    def of(self, kind: str, name: str) -> str:
        """Returns the pseudonym of a name of this kind. Before `settle`, that is only the kind."""
        known = name.lower() if kind in _IGNORING_CASE else name
        is_model = kind == "gpu" and _GPU_MODEL.fullmatch(name)
        if name in NO_NAME or (kind, known) in _KEPT or is_model:
            return name
        return self._names[kind].setdefault(known, kind)

    def end_of_jobs(self) -> None:
        """Notes that all the names in the jobs have been seen.

        Those names are numbered in order of appearance, and later names at random. That is because
        Slurm's other listings give users and accounts in alphabetical order. Numbers in that order
        would give them away to anyone who has a list of the names.
        """
        self._in_order = {kind: len(names) for kind, names in self._names.items()}

    def settle(self) -> None:
        for kind, pseudonyms in self._names.items():
            names, first = list(pseudonyms), self._in_order.get(kind, 0)
            names[first:] = secrets.SystemRandom().sample(names[first:], len(names) - first)
            if kind in _ORDERED:
                names.sort(key=natural if kind == "node" else None)
            tag, width = f"_{self._tag}" if kind in _TAGGED else "", len(str(len(names)))
            pseudonyms.update({name: f"{kind}{n:0{width}}{tag}" for n, name in enumerate(names, 1)})
