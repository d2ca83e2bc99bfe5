"""What Slurm keeps in its database: qualities of service (QOS), and a tree of accounts and users.

An *association* is an account, or one user within one account. A user's name means something only
at the site where the user submits. docs/simulate/accounts.md has the rules.
"""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from .job import PLAIN, Job

# A cap is on one job, or on the running jobs of each user, of each account, or of everyone.
Scope = Literal["job", "user", "account", "all"]
Measure = Literal["jobs", "cpus", "gpus", "nodes", "time"]
ROOT = "root"
# As an association's `shares`, this value means the same as Slurm's Fairshare=parent.
AS_PARENT = -1.0

_PER_JOB: tuple[Measure, ...] = ("cpus", "gpus", "nodes", "time")
_RUNNING: dict[str, Measure] = {"": "jobs", "_cpus": "cpus", "_gpus": "gpus", "_nodes": "nodes"}
_SCOPES: dict[str, Scope] = {"": "all", "_per_user": "user", "_per_account": "account"}
CAP_KEYS: dict[tuple[Scope, Measure], str] = {
    **{("job", measure): f"max_{measure}" for measure in _PER_JOB},
    **{
        (scope, measure): f"max_running{of}{per}"
        for per, scope in _SCOPES.items()
        for of, measure in _RUNNING.items()
    },
}


class Cap(Struct, frozen=True, array_like=True):
    """The most that one job, or some running jobs together, may have of one measure."""

    scope: Scope
    measure: Measure
    most: int

    @property
    def key(self) -> str:
        """The key that sets this cap in a scenario."""
        return CAP_KEYS[self.scope, self.measure]


class Qos(Struct, frozen=True, array_like=True):
    """A quality of service, which a job names in order to get its priority and its caps."""

    name: str
    caps: tuple[Cap, ...] = ()
    # This is already normalized and weighted, so it is added to a job's priority as it is.
    priority: float = 0.0
    usage_factor: float = 1.0
    over_partition_qos: bool = False
    over_partition_time: bool = False
    open_to_guests: bool = False


class Association(Struct, frozen=True, array_like=True):
    """An account, or one user within an account.

    An association that has a user and no account applies to that user in every account.
    """

    account: str
    user: str = ""
    # Only an account has a parent.
    parent: str = ROOT
    caps: tuple[Cap, ...] = ()
    shares: float = 1.0
    # The association had used this many CPU-seconds before the run began, not counting the use of
    # the associations beneath it.
    use: float = 0.0
    # This is already normalized and weighted, like a QOS's priority. None means that the priority
    # of the account above applies.
    priority: float | None = None
    default_qos: str = ""

    @property
    def title(self) -> str:
        if not self.user:
            return f"account {self.account}"
        if not self.account:
            return f"user {self.user}"
        return f"user {self.user} in account {self.account}"


class Member(Struct, frozen=True, cache_hash=True, gc=False):
    """The association that a job runs under, whether or not the site lists it."""

    home: int
    user: str
    account: str  # This is empty if the job has no account.


class Accounting(Struct, frozen=True, array_like=True, cache_hash=True, dict=True):
    """One site's QOS and associations, and which of them bear on a job."""

    site: int = 0
    qos: tuple[Qos, ...] = ()
    # Each account comes before everything that is beneath it.
    associations: tuple[Association, ...] = ()
    default_qos: str = ""
    partition_qos: tuple[tuple[str, str], ...] = ()

    @property
    def has_limits(self) -> bool:
        lifts_a_limit = any(qos.over_partition_time for qos in self.qos)
        return lifts_a_limit or any(one.caps for some in self._tables for one in some)

    @property
    def has_priorities(self) -> bool:
        return any(one.priority for some in self._tables for one in some)

    @cached_property
    def accounts(self) -> dict[str, Association]:
        return {one.account: one for one in self.associations if not one.user}

    def member(self, home: int, user: str, path: str) -> Member:
        """The association of a user's job whose account is `path`.

        A path such as `atlas/higgs` starts with a top account, which is a virtual organization
        (VO). The names that follow are groups. The group `higgs` counts only if the site lists it
        as an account under `atlas`. The job's account is the last name that counts.
        """
        account, *groups = path.split("/")
        for group in groups:
            if group not in self.accounts or self.accounts[group].parent != account:
                break
            account = group
        if not account and home == self.site:
            account = self._default_accounts.get(user, "")
        return Member(home, user, account)

    def member_of(self, job: Job) -> Member:
        terms = job.terms or PLAIN
        return self.member(job.home, terms.user, terms.account)

    def lineage(self, member: Member) -> list[Association]:
        """Return the listed associations that a member's jobs fall under.

        The member's own association comes first, and the root comes last.
        """
        found: list[Association] = []
        if member.home == self.site:
            accounts = dict.fromkeys([member.account, ""])
            found += filter(None, (self._users.get((member.user, one)) for one in accounts))
        name = member.account
        while name != ROOT and name in self.accounts:
            found.append(self.accounts[name])
            name = self.accounts[name].parent
        return [*found, self.accounts[ROOT]] if ROOT in self.accounts else found

    def qos_of(self, job: Job) -> Qos | None:
        """The QOS that the job names, or else the nearest default."""
        named = self._qos.get((job.terms or PLAIN).qos)
        if named and (job.home == self.site or named.open_to_guests):
            return named
        defaults = (one.default_qos for one in self.lineage(self.member_of(job)))
        return self._qos.get(next(filter(None, defaults), self.default_qos))

    def qos_in_order(self, job: Job, partition: str) -> list[Qos]:
        """Return the job's QOS and its partition's QOS, in order of precedence.

        Where both set the same limit, the first QOS in the list decides.
        """
        own, theirs = self.qos_of(job), self._qos.get(dict(self.partition_qos).get(partition, ""))
        both = (own, theirs) if own and own.over_partition_qos else (theirs, own)
        return list({qos.name: qos for qos in both if qos}.values())

    def priority_of(self, job: Job) -> float:
        """Return the part of a job's priority that comes from its QOS and its association."""
        stated = (one.priority for one in self.lineage(self.member_of(job)))
        qos = self.qos_of(job)
        return next((p for p in stated if p is not None), 0.0) + (qos.priority if qos else 0.0)

    @property
    def _tables(self) -> tuple[tuple[Qos | Association, ...], ...]:
        return self.qos, self.associations

    @cached_property
    def _qos(self) -> dict[str, Qos]:
        return {qos.name: qos for qos in self.qos}

    @cached_property
    def _users(self) -> dict[tuple[str, str], Association]:
        return {(one.user, one.account): one for one in self.associations if one.user}

    @cached_property
    def _default_accounts(self) -> dict[str, str]:
        """Map each user to the default account, which is the first one listed for that user."""
        return {user: account for user, account in reversed(self._users) if account}
