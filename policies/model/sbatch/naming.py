"""Checks that a live site has all that a job's sbatch options name, and translates the names.

An account, a partition or a type of GPU belongs to one cluster, so its name is valid only at the
job's home. Another cluster takes the job only if its `slurm.map` translates that name, or if the
cluster sets that option itself for every job.
"""

import re
from collections.abc import Callable

from msgspec import Struct

from peergrid.policies.model.job import PLAIN, Job
from .options import ADVICE_AT_HOME, GPUS, NAMING, NEEDING_SLURM, Options, from_words

# These are the kinds of names. `gpu` is for types of GPU, and `gres` for other generic resources.
KINDS = sorted({*NAMING, "gpu", "gres"})
# Such a function takes the kind of a name and the name itself, and returns the new name.
_Rename = Callable[[str, str], str]


class NotHere(Exception):
    """A site cannot take a job. The text says why."""


class Access(Struct, frozen=True):
    """Who may use a partition. An empty list of allowed names allows all."""

    partition: str
    is_open: bool = True
    is_preemptible: bool = False
    allow_accounts: tuple[str, ...] = ()
    deny_accounts: tuple[str, ...] = ()
    allow_qos: tuple[str, ...] = ()
    deny_qos: tuple[str, ...] = ()

    def admits(self, options: Options, if_unsure: bool) -> bool:
        """Whether a job with these options may use the partition.

        If the job names no account or QOS, only Slurm knows which default the job will get. If the
        partition allows only certain names, such a job is admitted only if `if_unsure` is true.
        """
        for name, allowed, denied in (
            (options.get("account"), self.allow_accounts, self.deny_accounts),
            (options.get("qos"), self.allow_qos, self.deny_qos),
        ):
            if name in denied or (allowed and not (name in allowed if name else if_unsure)):
                return False
        return self.is_open


class Naming(Struct, frozen=True):
    """The names that one site knows, and how it translates those of other sites."""

    site: int
    clusters: frozenset[int]  # These sites have Slurm.
    # Each pair is the kind and the name of something that the site has, such as a partition.
    known: frozenset[tuple[str, str]] = frozenset()
    default_partition: str = ""
    # Each entry is a kind, a name at a job's home, and the name here.
    map: tuple[tuple[str, str, str], ...] = ()
    options: tuple[tuple[str, str], ...] = ()  # The site adds these options to every job.
    access: tuple[Access, ...] = ()

    def obstacle(self, job: Job) -> str | None:
        """Returns why this site cannot take the job as it is written, or None if it can."""
        terms = job.terms or PLAIN
        if not (terms.sbatch or terms.needs_slurm):
            return None
        try:
            self.options_of(job)
        except NotHere as reason:
            return str(reason)
        return None

    def options_of(self, job: Job) -> Options:
        """Returns the job's options, including its queue, in this site's names. Raises NotHere."""
        terms = job.terms or PLAIN
        options = from_words(terms.sbatch)
        if terms.queue and not options:  # In an older journal, a queue's name is valid at any site.
            return {"partition": terms.queue}
        if self.site not in self.clusters:
            self._check_without_slurm(job, options)
            return options
        if job.home == self.site:
            return options
        mapped, own = Options(), dict(self.options)
        for name, value in options.items():
            try:
                if name not in ADVICE_AT_HOME:
                    mapped[name] = self._mapped_whole(name, value)
            except NotHere:
                if name not in NAMING or name not in own:
                    raise
        return mapped

    def offers(self, partition: str, job: Job) -> bool:
        """Whether the job may use a partition.

        If the options of the job or of the site name partitions, the job may use those. Otherwise
        it may use a partition that admits it, but not a preemptible one unless the default
        partition is preemptible too.
        """
        if self.site not in self.clusters or not partition:
            return True
        try:
            options = dict(self.options) | self.options_of(job)
        except NotHere:
            return False
        if "partition" in options:
            named = options["partition"].split(",")
            # A partition that is not listed may be hidden, so Slurm is left to judge it.
            return partition in named or any(("partition", n) not in self.known for n in named)
        access, default = self._access_to(partition), self._access_to(self.default_partition)
        is_default = partition == self.default_partition
        is_riskier = access.is_preemptible and not default.is_preemptible
        return access.admits(options, if_unsure=is_default) and not is_riskier

    def _access_to(self, partition: str) -> Access:
        return next((one for one in self.access if one.partition == partition), Access(partition))

    def _mapped_whole(self, option: str, value: str) -> str:
        """Translates an option's value into this site's names.

        If the map has an entry for the whole value, that entry is used. Otherwise each name in the
        value is translated separately.
        """
        whole = (ours for kind, theirs, ours in self.map if (kind, theirs) == (option, value))
        return next(whole, None) or _renamed(option, value, self._mapped)

    def _mapped(self, kind: str, name: str) -> str:
        for entry in self.map:
            if entry[:2] == (kind, name):
                return entry[2]
        if any((kind, name) in _names_in(*option) for option in self.options):
            return name
        raise NotHere(f"its slurm.map has no {kind} {name}")

    def _check_without_slurm(self, job: Job, options: Options) -> None:
        """Raises NotHere unless this site, which has no Slurm, can give all that a job asks."""
        if reason := (job.terms or PLAIN).needs_slurm:
            raise NotHere(reason)
        for option, value in options.items():
            if option in NEEDING_SLURM:
                raise NotHere(f"only Slurm heeds --{option}")
            names = _names_in(option, value)
            if names and job.home in self.clusters:
                raise NotHere(f"the {' '.join(names[0])} belongs to the job's home")
            # A site without Slurm charges nobody, so these options do not matter.
            if option in ("account", "qos", "wckey"):
                continue
            lacking = [name for name in names if name not in self.known]
            is_choice = option == "partition" or ("|" in value and not re.search("[&,]", value))
            if lacking and not (is_choice and len(lacking) < len(names)):
                kind, name = lacking[0]
                kind = {"partition": "queue", "gpu": "GPU of type"}.get(kind, kind)
                raise NotHere(f"it has no {kind} {name}")


def _names_in(option: str, value: str) -> list[tuple[str, str]]:
    """Returns the kind and the name of each thing that an option's value names."""
    names: list[tuple[str, str]] = []

    def note(kind: str, name: str) -> str:
        names.append((kind, name))
        return name

    _renamed(option, value, note)
    return names


def _renamed(option: str, value: str, rename: _Rename) -> str:
    """Returns an option's value with each name in it replaced."""
    if option == "gres":
        return ",".join(_renamed_resource(one, rename) for one in value.split(","))
    if option in GPUS:
        return re.sub(r"[^,:]+(?=:)", lambda found: rename("gpu", found[0]), value)
    pattern = {
        "constraint": r"(?<![^&|,\[(])[^&|,\[\]()*]+",
        "licenses": r"(?<![^,|])[^,|:*]+",
        "partition": r"[^,]+",
    }.get(option, r".+")
    if option not in NAMING:
        return value
    return re.sub(pattern, lambda found: rename(option, found[0]), value)


def _renamed_resource(text: str, rename: _Rename) -> str:
    """Renames a resource such as `gpu`, `gpu:2`, `gpu:a100`, `gpu:a100:2` or `shard:2`."""
    name, *rest = re.sub(r"^gres[/:]", "", text).split(":")
    if name not in ("gpu", "none"):
        return ":".join([rename("gres", name), *rest])
    if rest and not rest[0].isdecimal():
        return ":".join([name, rename("gpu", rest[0]), *rest[1:]])
    return text
