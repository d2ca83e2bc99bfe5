"""The keys of `[scheduler]`, and of a site's own `scheduler = { ... }`.

The tables of accounts, users and QOS come first, then those of reservations and queues, and last
`SchedulerTable`, which holds them all. docs/simulate/batch.md and docs/simulate/accounts.md explain
how the keys work together.
"""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from peergrid.policies.model import units
from peergrid.policies.model.accounting import ROOT
from peergrid.policies.model.timebase import WEEK, from_seconds
from peergrid.policies.scheduler.order import ORDERS
from peergrid.policies.scheduler.rules import BACKFILLS, BID_DEPTH, FAIRSHARE_MODES, SCORED_ORDERS
from peergrid.scenarios.errors import unknown
from . import fields, presets
from .fields import (
    Count,
    Duration,
    Fraction,
    Name,
    Period,
    Positive,
    Several,
    Table,
    one_of,
)
from .moments import Moment
from .own import built_in_or_own

_RESOURCES = ("cpu", "memory", "gpu", "node")
_MOST_SHARES = 2**32
_NotNegative = Annotated[fields.Number, Field(ge=0)]

# The entries that a scenario states in these lists are merged by name with those of a site's files.
NAMED_LISTS = ("qos", "accounts", "users")
ORDER_NAMES = (*ORDERS, *SCORED_ORDERS)
Recurrence = Annotated[Duration, Field(ge=60)]


def _by_resource(weights: dict[str, float]) -> dict[str, float]:
    """Checks the names of resources, and returns the weights with those names in lower case.

    Types of GPU are kept in lower case everywhere else too.
    """
    for name in weights:
        is_typed = name.lower().startswith("gpu:") and name[4:].strip()
        if name.lower() not in _RESOURCES and not is_typed:
            raise ValueError(unknown("resource", name, [*_RESOURCES, "gpu:TYPE"]))
    return {name.lower(): weight for name, weight in weights.items()}


def _shares(value: Any) -> Any:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value != "parent" and not (is_number and 0 <= value <= _MOST_SHARES):
        raise ValueError(f'should be a number from 0 to {_MOST_SHARES:,}, or "parent"')
    return value


def _account_name(name: str) -> str:
    if "/" in name:
        raise ValueError(f"{name!r}: give the account's own name, and the one above as its parent")
    return name


ResourceWeights = Annotated[dict[str, fields.Number], AfterValidator(_by_resource)]
Prices = Annotated[dict[str, _NotNegative], AfterValidator(_by_resource)]
_Shares = Annotated[float | Literal["parent"], BeforeValidator(_shares)]
_AccountName = Annotated[Name, AfterValidator(_account_name)]
_CpuTime = Annotated[
    float,
    BeforeValidator(units.duration),
    Field(ge=0, le=1e20),
    fields.number_or_text("duration", "5000h"),
]


class _LimitsTable(Table):
    """The keys that a QOS, an account and a user all have."""

    name: Name
    """The name by which jobs refer to this QOS, account or user."""
    priority: _NotNegative | None = None
    """Raises the priority of its jobs, with the weight `weights.qos` or `weights.association`. An
    account or a user without a priority inherits the priority of the account above."""
    max_time: Period | None = None
    """The longest time limit that a job may have."""
    max_cpus: Count | None = None
    """The most CPUs that one job may take."""
    max_gpus: Count | None = None
    """The most GPUs that one job may take."""
    max_nodes: Count | None = None
    """The most nodes that one job may take."""
    max_running: Count | None = None
    """The most jobs that may run at once."""
    max_running_cpus: Count | None = None
    """The most CPUs that the running jobs may hold together."""
    max_running_gpus: Count | None = None
    """The most GPUs that the running jobs may hold together."""
    max_running_nodes: Count | None = None
    """The most nodes that the running jobs may hold together."""
    max_running_per_user: Count | None = None
    """The most jobs that each user may run at once."""
    max_running_cpus_per_user: Count | None = None
    """The most CPUs that each user's running jobs may hold."""
    max_running_gpus_per_user: Count | None = None
    """The most GPUs that each user's running jobs may hold."""
    max_running_nodes_per_user: Count | None = None
    """The most nodes that each user's running jobs may hold."""


class QosTable(_LimitsTable):
    """A quality of service (QOS), as in Slurm. See docs/simulate/accounts.md."""

    max_running_per_account: Count | None = None
    """The most jobs that each account may run at once."""
    max_running_cpus_per_account: Count | None = None
    """The most CPUs that each account's running jobs may hold."""
    max_running_gpus_per_account: Count | None = None
    """The most GPUs that each account's running jobs may hold."""
    max_running_nodes_per_account: Count | None = None
    """The most nodes that each account's running jobs may hold."""
    usage_factor: _NotNegative = 1.0
    """Multiplies the use for which the jobs of this QOS are billed."""
    over_partition_qos: bool = False
    """Whether its limits override those of the partition's QOS."""
    over_partition_time: bool = False
    """Whether its jobs may be longer than a partition's `max_time`."""
    open_to_guests: bool = False
    """Whether jobs that were submitted at other sites may ask for this QOS."""


class _AssociationTable(_LimitsTable):
    """The keys of what Slurm calls an association: an account, or one user within one account."""

    shares: _Shares | None = None
    """The weight of this account or user in fair share, or `"parent"` to use the shares of the
    account above. The default is 1, unless `user_shares` lists the user."""
    use: _CpuTime | None = None
    """The billed CPU time that this account or user has already used at time zero. An account's use
    includes the use of all accounts and users beneath it."""
    default_qos: Name | None = None
    """The QOS that its jobs get if they name no QOS. The default is the `default_qos` of the
    account above."""


class AccountTable(_AssociationTable):
    """An account in the tree of accounts. Its limits on running jobs cover everything beneath it.
    See docs/simulate/accounts.md."""

    name: _AccountName
    """The account's name, which jobs give as their `vo`. The account `root` is above all others, so
    its limits hold for the whole site."""
    parent: _AccountName | None = None
    """The account above it. By default, that is `root`."""

    @model_validator(mode="after")
    def _root_is_on_top(self) -> Self:
        if self.name == ROOT and self.parent:
            raise ValueError(f"{ROOT} is above all other accounts, so it has no parent")
        return self


class UserTable(_AssociationTable):
    """A user's shares and limits, within one account or within every account. See
    docs/simulate/accounts.md."""

    account: _AccountName | None = None
    """The account within which these keys hold. By default, they hold in every account."""


class WindowTable(Table):
    """A span of time, which may recur."""

    at: Moment = 0
    """When the span begins. If the span recurs and `every` divides a day, a duration here counts
    from midnight. With any other `every`, it counts from the start of Monday."""
    duration: Period
    """How long it lasts."""
    every: Recurrence | None = None
    """How often it recurs. By default, it happens once."""

    @model_validator(mode="after")
    def _has_gaps(self) -> Self:
        if self.every and self.duration >= self.every:
            raise ValueError("duration must be shorter than every")
        return self


class WeeklyWindowTable(WindowTable):
    """A span of time that, if it recurs, is the same in every week."""

    @model_validator(mode="after")
    def _repeats_weekly(self) -> Self:
        if self.every and WEEK % from_seconds(self.every):
            raise ValueError("every must divide a week, as 6h, 1d and 7d do")
        return self


class ReservationTable(WeeklyWindowTable):
    """Nodes that are set aside for a time. No job starts if its estimate would run into a
    reservation. `every` must divide a week."""

    name: Name | None = None
    """Jobs that give this name as their `queue` may run inside the reservation. Reservations
    with the same name act as one."""
    nodes: Several | None = None
    """How many nodes it takes. By default, it takes all of them."""
    node_names: Name | None = None
    """The names, types or partitions of the nodes that it takes, such as `"g[1-2],big"`."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if self.nodes and self.node_names:
            raise ValueError("give nodes or node_names, not both")
        return self


class PeriodTable(WindowTable):
    """A time of day at which some jobs have another priority."""

    every: Recurrence = 86_400
    """How often it recurs."""
    priority: fields.Number
    """A number that is added to the priority of the jobs that the period covers."""
    queue: Name | None = None
    """The period covers only the jobs in this queue."""
    max_time: Period | None = None
    """The period covers only the jobs whose time limit is at most this."""


class OwnersTable(WindowTable):
    """A time of day at which the owners of the nodes take them back, as on desktop machines."""

    every: Recurrence = 86_400
    """How often it recurs."""
    nodes: Annotated[Several, Field(le=10**6)] | None = None
    """How many nodes have owners. By default, all of them do."""
    chance: Fraction = 1.0
    """The chance, for each node, that its owner takes it back."""
    guests: Annotated[str, one_of(["suspend", "migrate", "stay"])] = "suspend"
    """What happens to a job whose node is taken back. Under `suspend` it waits for other nodes.
    Under `migrate` the job's home site places it again, and the job keeps the work that it has
    done. Under `stay` it goes on at `guest_speed`."""
    guest_speed: Annotated[Fraction, Field(ge=0.001)] = 0.1
    """The speed of a job that stays, as a part of its full speed."""


class QueueTable(Table):
    """A queue with limits of its own. A job joins the queue that it names, or else the first queue
    whose limits allow the job."""

    name: Name
    """The queue's name."""
    max_cpus: Several | None = None
    """The most CPUs that a job may take."""
    max_time: Period | None = None
    """The longest time limit that a job may have."""
    max_running: Several | None = None
    """The most of its jobs that may run at once."""
    max_running_per_user: Several | None = None
    """The most of its jobs that each user may run at once."""
    priority: fields.Number = 0
    """A number that is added to the static priority of the queue's jobs."""
    preemptible: bool = True
    """Whether its jobs may be preempted."""


class WeightsTable(Table):
    """The weight of each term in a job's score under `order = "priority"`. The highest score starts
    first."""

    static: fields.Number = 1
    """Multiplies the job's static priority. That is the sum of the priorities of the job, its user,
    its queue and its partition, plus the terms `qos`, `association` and `resources`."""
    age: fields.Number = 0
    """Multiplies the hours that the job has waited, up to `max_age`."""
    size: fields.Number = 0
    """Multiplies the part of the machine that the job takes."""
    expansion: fields.Number = 0
    """Multiplies the job's expansion factor, which is 1 plus its wait divided by its estimated run
    time."""
    fairshare: fields.Number = 0
    """Multiplies a term that is higher for users who have used less than their share."""
    shares: fields.Number = 1
    """Multiplies how far the use of the job's account (its `vo`) is below that account's `shares`,
    in percentage points."""
    qos: fields.Number | None = None
    """Multiplies the priority of the job's QOS divided by the highest priority of any QOS. By
    default, this weight is 1."""
    association: fields.Number | None = None
    """Multiplies the priority of the job's user or account divided by the highest priority of any
    user or account. By default, this weight is 1."""
    resources: ResourceWeights | None = None
    """A weight for each resource, as in `{ cpu = 1000, gpu = 3000 }`. Each weight multiplies the
    amount that the job asks for divided by the total in the job's partition."""


class SchedulerTable(fields.SparseTable):
    """How each site orders and starts its own jobs. See docs/simulate/batch.md and
    docs/simulate/accounts.md."""

    preset: Annotated[str, one_of(presets.SCHEDULERS)] = "none"
    """A named set of scheduler keys that imitates a batch system. The keys that you set override
    the preset."""
    order: Annotated[str, built_in_or_own("order", ORDER_NAMES)] = "fcfs"
    """The order of the queue. `fcfs` goes by arrival, `sjf` by estimate, `priority` by a weighted
    score, and `fairshare` by each user's past use. Name your own as `FILE.py:NAME`."""
    backfill: Annotated[str, one_of(BACKFILLS)] = "easy"
    """When a job may overtake one that cannot start. Under `none` it never may, and under `greedy`
    it always may. Under `easy` it may not delay the first blocked job, and under `conservative` it
    may delay no job."""
    depth: Several = 1
    """Under `easy`, how many blocked jobs get a reservation in each pass."""
    bid_depth: Several = BID_DEPTH
    """The most queued jobs whose starts the site plans when it bids for a job. If more jobs than
    this are ahead in the queue, the site forecasts the wait from their total work."""
    window: Period | None = None
    """Backfilling makes no reservation further ahead than this."""
    backfill_interval: Duration = 0
    """Under `easy`, the least time between passes that backfill. In between, jobs start only in
    order."""
    reserve_whole_nodes: bool = False
    """Whether the reservation for a blocked job takes whole nodes, even if the job needs only a
    part of each. This applies at sites with node types."""
    allocate: Annotated[str, one_of(["nodes", "cpus"])] | None = None
    """Whether jobs take whole `nodes`, or take `cpus` and share nodes. The default is `cpus` for a
    site with node types or a batch system's log, and otherwise `nodes`."""
    ageing: Duration | None = None
    """Jobs that have waited this long go first, with the oldest in front."""
    predict: bool = False
    """Under `sjf`, whether a job is ranked by its user's last two run times at the site, if those
    times are shorter than the job's estimate."""
    weights: WeightsTable = WeightsTable()
    """The weights of the terms in a job's priority."""
    max_age: Period | None = None
    """The wait beyond which a job's age no longer raises its priority."""
    user_priority: dict[str, fields.Number] = Field(default_factory=dict)
    """For each user, what is added to the static priority of their jobs: `{ ann = 5 }`."""
    queues: list[QueueTable] = Field(default_factory=list)
    """Queues, each with its own limits and priority."""
    periods: list[PeriodTable] = Field(default_factory=list)
    """Times of day at which some jobs have another priority."""
    fairshare: Annotated[str, one_of(FAIRSHARE_MODES)] = "decay"
    """How a user's use is counted. `decay` averages past use, which fades with the `half_life`.
    `tree`, `classic` and `depth-oblivious` are Slurm's rules for a tree of accounts. `equal` counts
    what the user holds now. `up-down` is an index that rises with use and falls with waiting."""
    half_life: Period = 86_400
    """The time in which past use comes to count half as much."""
    gpu_weight: Annotated[fields.Number, Field(ge=0)] | None = None
    """How many CPUs one GPU counts as in fair share. The default is the number of CPUs on the
    site's GPU nodes divided by the number of GPUs."""
    user_shares: dict[str, Positive] = Field(default_factory=dict)
    """Each user's weight in fair share: `{ ann = 2 }`. A user who is not listed has 1."""
    preempt: Annotated[str, one_of(["none", "requeue", "suspend"])] = "none"
    """What happens to a running job when one of higher static priority needs its nodes. Under
    `requeue` the job's home site places it again. Under `suspend` it waits, and then goes on from
    where it was."""
    checkpoint: Duration | None = None
    """The time between a job's checkpoints. A job that is requeued, or that a fault kills, keeps
    the work that it did up to its last checkpoint. With 0 the job keeps all of its work, and by
    default it keeps none."""
    protected_nodes: Count = 0
    """The oldest running jobs that fit on this many nodes are never preempted."""
    reservations: list[ReservationTable] = Field(default_factory=list)
    """Times at which nodes are set aside."""
    sharing: Annotated[str, one_of(["space", "dedicated", "gang", "independent"])] = "space"
    """How jobs share the machine. Under `space` they run side by side, and under `dedicated` one at
    a time. Under `gang`, sets of jobs take turns. Under `independent`, each node shares its own
    time among jobs."""
    tiling: bool = False
    """Whether backfilling starts the set of jobs that fills the most idle nodes. Under `gang`,
    tiling also merges time slots that have partly emptied."""
    slots: Annotated[Several, Field(le=64)] = 2
    """Under `gang` and `independent`, the most jobs that take turns on a node."""
    quantum: Period = 60
    """Under `gang`, the length of a turn."""
    switch_cost: Duration = 0
    """Under `gang`, the time that is lost between two turns."""
    skew: Duration = 0
    """Under `gang`, the time that a parallel job loses in each turn because its nodes are out of
    step."""
    parallel_slowdown: Annotated[Positive, Field(ge=1, le=1000)] = 2.0
    """Under `independent`, how many times slower than a serial job a parallel job runs while nodes
    are shared."""
    owners: OwnersTable | None = None
    """Times at which the owners of the nodes take them back."""
    # The keys below default to None, so that a stored scenario lists only the keys that it uses.
    lookahead: Several | None = None
    """How many waiting jobs a scheduling pass considers for backfilling, counting from the first
    job that cannot start. By default, a pass considers all waiting jobs."""
    lookahead_per_user: Several | None = None
    """How many of the jobs that a pass considers for backfilling may be one user's."""
    accounts: list[AccountTable] | None = None
    """The tree of accounts, with their shares and limits."""
    users: list[UserTable] | None = None
    """The users whose shares or limits differ from the defaults."""
    qos: list[QosTable] | None = None
    """The qualities of service (QOS), with their priorities and limits."""
    default_qos: Name | None = None
    """The QOS of a job that names none, if its user and accounts have no `default_qos`. By default,
    it is the one named `normal`."""
    partition_qos: dict[Name, Name] | None = None
    """For each partition, a second QOS whose limits hold for all jobs there:
    `{ gpu = "small" }`."""
    dampening: Positive | None = None
    """Slurm's `FairShareDampeningFactor`, which applies when `fairshare` is `classic` or
    `depth-oblivious`. The higher it is, the less a user's past use lowers their priority. By
    default, it is 1."""
    billing: Prices | None = None
    """What each resource counts as in fair share, as in `{ cpu = 1, memory = 0.25, gpu = 8 }`. The
    resources are `cpu`, `memory` (a GiB), `node`, `gpu` and `"gpu:TYPE"`. A resource that is not
    named is free."""
    partition_billing: dict[Name, Prices] | None = None
    """For each partition, a table that replaces `billing` there."""
    billing_rule: Annotated[str, one_of(["sum", "max", "max-plus-gpus"])] | None = None
    """How a job's resources add up to its bill. The default is their `sum`. `max` bills only the
    most expensive resource. `max-plus-gpus` bills the GPUs plus the most expensive of the other
    resources."""
    unnormalized: list[Annotated[str, one_of(["qos", "association", "resources"])]] | None = None
    """The terms of a job's priority that are not normalized. Otherwise, `qos` and `association` are
    divided by the highest such priority, and `resources` by the partition's total."""
    max_time: Period | None = Field(default=None, repr=False)
    """The longest time limit that any job may have at the site, whatever its queue, partition or
    QOS allows."""
    long_jobs: Annotated[str, one_of(["reject", "split"])] | None = Field(default=None, repr=False)
    """What becomes of the site's own jobs that are over one of its time limits. By default, the
    site will `reject` them. Under `split`, a simulated job runs as a chain of parts that each fit,
    and a job that only asked for too long asks for the limit."""
    restart_cost: Duration | None = Field(default=None, repr=False)
    """Under `long_jobs = "split"`, the run time that each part after the first spends on
    restarting. By default, it is 0."""

    _as_given: dict[str, Any] = PrivateAttr(default_factory=dict)

    def stated(self) -> dict[str, Any]:
        """Returns only the keys that the user wrote, without defaults or the preset's keys."""
        if not (given := self._as_given):
            return {}
        keys = self.model_dump(include=set(given), exclude_none=True, exclude_unset=True)
        if weights := given.get("weights"):
            keys["weights"] = self.weights.model_dump(include=set(weights), exclude_none=True)
        return keys

    @model_validator(mode="wrap")
    @classmethod
    def _with_preset(cls, table: Any, check: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(table, dict):
            return check(table)
        checked = check(presets.under(presets.SCHEDULERS.get(str(table.get("preset")), {}), table))
        checked._as_given = table
        return checked

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        names = [*(queue.name for queue in self.queues), *{r.name for r in self.reservations}]
        for name, uses in Counter(filter(None, names)).items():
            if uses > 1:
                raise ValueError(f"{uses} queues or reservations are named {name!r}: rename one")
        return self


class SchedulerOverrides(SchedulerTable):
    """A site's own scheduler. Only the keys that are set here override those of `[scheduler]`."""

    @model_serializer(mode="wrap")
    def _as_set(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}
