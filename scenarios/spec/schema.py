"""The tables of a scenario file, and the JSON Schema with which editors check one.

The docstring under each key, here and in the files beside this one, is written for users. Editors
show it, and `make docs` copies it to docs/reference/scenario-keys.md.
"""

import ast
import inspect
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PrivateAttr,
    WrapValidator,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.json_schema import GenerateJsonSchema

from peergrid.policies.model.shares.division import REST
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.broker import BrokerSettings
from peergrid.policies.protocols.central import CentralSettings
from peergrid.policies.protocols.interface import Protocol
from peergrid.policies.protocols.late import LateSettings
from peergrid.policies.protocols.layers.coallocator import CoallocatorSettings
from peergrid.policies.protocols.layers.mapper import MapperSettings
from peergrid.policies.protocols.layers.mapping import MAPPINGS, STRATEGIES
from peergrid.policies.protocols.receiver import ReceiverSettings
from peergrid.policies.protocols.registry import PROTOCOLS, protocol_named
from peergrid.policies.protocols.selectors import SELECTORS
from peergrid.policies.protocols.settings import Settings
from peergrid.scenarios.display import as_html
from . import fields, presets
from .agreement import AgreementTable, SharesTable
from .batch_system import BatchSystemTable
from .energy import HOURLY, SERIES_KEYS, NumberOrSeries, SeriesFile, WattsTable
from .fault import FaultSpec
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
from .hardware import AddedNodesTable, NodeTypeTable, PartitionTable, as_added_nodes
from .holds import HoldTable
from .in_memory import MemoryCode
from .moments import Moment
from .overview import scenario_overview
from .own import built_in_or_own, label
from .scheduler import SchedulerOverrides, SchedulerTable
from .workload import LogFile, ReadingKeys, Workload

FORMAT = 1
_ONE_OR_MORE = BeforeValidator(
    lambda files: files if isinstance(files, list) else [files],
    json_schema_input_type=str | list[str],
)
_ADDED_NODES = BeforeValidator(
    as_added_nodes, json_schema_input_type=list[AddedNodesTable] | AddedNodesTable | int
)
# These keys of a site are in its repr only if they are set.
_CHANGES = {"add_nodes", "partition_changes", "budget", "budget_period"}
_BudgetPeriod = Annotated[
    Period,
    WrapValidator(lambda period, as_duration: period if period == "month" else as_duration(period)),
    PlainSerializer(lambda period: period),
    fields.number_or_text("duration", "7d", "month"),
]
BACKENDS = ("process", "slurm")
KINDS = ("complete", "ring", "star", "tree", "lattice", "regular", "small-world", "scale-free")

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


class GridTable(Table):
    """How the sites share jobs. See docs/simulate/policies.md and docs/simulate/agreements.md."""

    policy: Annotated[str, built_in_or_own("policy", PROTOCOLS)] = Settings().policy
    """The protocol that chooses a site for each job. Name your own as `FILE.py:NAME`."""
    threshold: Duration = Settings().threshold // SECOND
    """A job stays at its home, the site where it was submitted, if it would wait there no longer
    than this."""
    fanout: Count = Settings().fanout
    """How many partners a site contacts when it asks for bids, or when it signals that it is free.
    0 means all of its partners."""
    bid_timeout: Period | None = None
    """How long home waits for bids. By default, it is two round trips to the farthest site that was
    asked, plus one second."""
    reoffer: Period | None = None
    """How often a waiting job gets new bids. By default, a job gets no new bids under `sender`, and
    gets them once in each `hold` under `late`. Other policies do not offer a job again."""
    max_hops: Count = Settings().max_hops
    """How many times one job may be moved after it was first placed."""
    placeholders: Several = LateSettings().placeholders
    """Under `late`, how many of the best bidders queue a placeholder for a job. A placeholder
    stands in for the job in a site's queue, and the job goes to the site whose placeholder starts
    first."""
    service_time: Duration = Settings().service_time // SECOND
    """How long a site or a service takes to handle one message, while other messages wait their
    turn. Timeouts allow for eight times this value."""
    data_aware: bool = Settings().data_aware
    """Whether bids count the time to move a job's data. The transfers take their time either
    way."""
    free_below: Fraction = ReceiverSettings().free_below
    """A site tells its partners that it is free while its utilization is below this."""
    interval: Period = Settings().interval // SECOND
    """The time between a site's signals that it is free, between its reports to a scheduler, and
    between repeated offers."""
    hold: Period = Settings().hold // SECOND
    """How long home holds a job while it waits for a free site. Under the policy `pool`, it is how
    long the job waits in the pool, a service that hands jobs to sites with room for them."""
    partners: Annotated[str, one_of(["graph", "directory"])] = Settings().partners
    """Whom a site may ask. `graph` is its neighbours in the topology. `directory` is every
    connected site that has entered itself in a directory."""
    discovery: Annotated[str, one_of(["push", "pull", "push-pull"])] = CentralSettings().discovery
    """How the schedulers of `central` and `hierarchical` learn of the sites' load. Under `push` the
    sites report to the scheduler. Under `pull` the scheduler polls the sites. Under `push-pull` the
    sites report to services called aggregators, and the scheduler polls the aggregators."""
    selector: Annotated[str, built_in_or_own("selector", SELECTORS)] = Settings().selector
    """How a service that places jobs, such as the pool, a central scheduler or a broker, chooses
    among sites. `art` takes the shortest expected response time. Name your own as
    `FILE.py:NAME`."""
    branching: Annotated[Count, Field(ge=2)] = CentralSettings().branching
    """Under `hierarchical`, the most children that each scheduler in the tree has. Under
    `push-pull` discovery, it is also the most aggregators that a scheduler has."""
    lease: Period = Settings().lease // SECOND
    """How long another site may run a job before the job's home must renew its permission, which is
    called a grant. At a Slurm site, the lease is the time within which the job must start. A lease
    must last at least four round trips."""
    max_replans: Count = Settings().max_replans
    """How many times a job is placed again after an attempt to run it is lost. The job fails when
    it loses one more attempt."""
    replicas: Annotated[Count, Field(le=1000)] | None = None
    """How many copies of each site's journal are kept on other nodes. The default is two, or fewer
    if there are too few nodes. In a simulation with `failover`, the default is a copy at every
    other site, up to 63."""
    failover: fields.DurationOrOff = None
    """In a simulation, a site that is down or cut off for longer than this is taken over by another
    site, which places its jobs and accepts its new submissions. The default is `off`."""
    brokers: Annotated[Several, Field(le=1000)] = BrokerSettings().brokers
    """How many brokers the policy `broker` has."""
    strategy: Annotated[str, one_of(STRATEGIES)] = MapperSettings().strategy
    """How home plans jobs that have a deadline or a budget. `cost` fills the cheapest sites that
    meet the deadline. `time` takes the earliest finish that the budget allows. `cost-time` is like
    `cost`, but takes the earliest finish among sites of equal price."""
    mapping: Annotated[str, one_of(["none", *MAPPINGS])] = MapperSettings().mapping
    """The heuristic with which home maps a batch of jobs to sites all at once."""
    batch: Duration = MapperSettings().batch // SECOND
    """For how long home gathers jobs into one batch for `mapping`. With 0, a batch holds the jobs
    that are submitted at the same instant."""
    steps: Annotated[Count, Field(le=10**7)] = MapperSettings().steps
    """How many mappings the searches `genetic`, `annealing` and `tabu` try."""
    reschedule: Annotated[Duration, Field(ge=1)] | None = None
    """How often a site looks for slowed or suspended jobs that would end sooner elsewhere. By
    default, it never does."""
    move_cost: Duration = Settings().move_cost // SECOND
    """The work that a running job loses when `reschedule` moves it."""
    coallocate: bool = Settings().coallocate
    """Whether a job that fits no single site is cut into parts that run at several sites."""
    coallocation_overhead: Fraction = CoallocatorSettings().coallocation_overhead
    """How much longer a job takes when it is cut into parts."""
    # These are checked in set-up, once the protocol is loaded.
    params: dict[str, Any] | None = None
    """The parameters of a protocol that declares parameters, such as `adaptive` or your own. Any
    other protocol ignores them, with a notice."""

    @property
    def protocol(self) -> type[Protocol]:
        return protocol_named(self.policy)


class TopologyTable(Table):
    """Which sites are linked. Give at most one of `kind`, `file` and `edges`. See
    docs/simulate/scenario.md."""

    kind: Annotated[str, one_of(KINDS)] | None = None
    """The shape of a generated graph. By default, the graph is `complete`. The hub of a `star` is
    the first site."""
    degree: Several | None = None
    """The children of each site in a `tree` (by default 2). For `regular`, `small-world` and
    `scale-free`, it is the mean number of partners (by default 4), which must be even for
    `small-world`."""
    file: fields.File | None = None
    """A graph in GraphML or GML, such as those of the Internet Topology Zoo."""
    edges: list[tuple[Name, Name]] | None = None
    """The links, as pairs of sites' names: `[["a", "b"], ["b", "c"]]`."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.kind, self.file, self.edges)) > 1:
            raise ValueError("give only one of kind, file and edges")
        return self


class NetworkTable(Table):
    """The latency and bandwidth of the links between sites."""

    latency: Duration = 0.05
    """The delay of each link, and that between a site and any service, such as the pool. A value
    under 1 ms counts as 1 ms."""
    wan_bandwidth: fields.Rate = 5e6
    """The bandwidth of each link between two LANs."""
    lan_bandwidth: fields.Rate = 1e8
    """The bandwidth of each LAN."""


class WorkloadTable(ReadingKeys, fields.SparseTable):
    """Settings for the workloads of all sites. See docs/simulate/workloads.md."""

    data_per_cpu_second: fields.Size = 0
    """The size of a job's input for each CPU-second of its work. It applies to jobs that state no
    input."""
    output_ratio: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    """The size of a job's output divided by the size of its input. It applies to jobs that state no
    output."""
    scale: Annotated[Positive, Field(le=1000)] = 1.0
    """Multiplies the number of jobs. 1.4 gives 40% more jobs in the same time."""
    growth: fields.Growth | None = Field(default=None, repr=False)
    """How much more work is submitted, such as `"30%"`. Copies of some jobs are added at the same
    weekdays and hours, and the other jobs stay as they are. Below 0, jobs are left out."""
    from_: Moment | None = Field(default=None, alias="from")
    """Only jobs that are submitted at or after this time are run."""
    until: Moment | None = None
    """Only jobs that are submitted before this time are run."""
    warm_up: Duration | None = None
    """For how long jobs fill the queues before any job is measured."""
    daily_cycle: bool = True
    """Whether the jobs of the `lublin` model arrive more often by day than by night."""
    serial: Fraction = 0.05
    """For a job that can grow, the part of its work that more CPUs do not speed up."""

    @model_validator(mode="after")
    def _span_is_not_empty(self) -> Self:
        if self.until is not None and self.until <= (self.from_ or 0):
            raise ValueError("until must be later than from")
        return self


class SiteTable(AgreementTable):
    """One cluster. Give its size as `nodes`, `node_types` or `hardware`. With none of them, the
    size is inferred from its workload file."""

    name: Name
    """The site's name, which no other site may have."""
    nodes: Count | None = None
    """How many equal nodes it has. A site with 0 only submits jobs."""
    cpus_per_node: Several = 1
    """The CPUs of each of those `nodes`."""
    hardware: Annotated[list[fields.File], _ONE_OR_MORE, Field(min_length=1)] | None = None
    """Files that describe its nodes and its scheduler, such as `slurm.conf` or the output of
    `sacctmgr`. See docs/simulate/hardware.md."""
    node_types: Annotated[list[NodeTypeTable], Field(min_length=1)] | None = None
    """The site's kinds of node. Use this key if the nodes differ or have GPUs."""
    partitions: list[PartitionTable] | None = None
    """The partitions of its `node_types`."""
    add_nodes: Annotated[list[AddedNodesTable], _ADDED_NODES] | None = Field(None, repr=False)
    """Nodes that are added to its stated, read or inferred hardware, as in
    `[{ like = "g", count = 8 }]`. Where all its nodes are alike, a plain count will do."""
    partition_changes: list[PartitionTable] | None = Field(default=None, repr=False)
    """Changes to partitions that were read or inferred, as in
    `[{ name = "gpu", max_time = "12h" }]`. All that is not named stays as it is."""
    partition_map: dict[Name, Name] | None = None
    """Maps the partitions that jobs from other sites name to this site's own partitions. In
    `{ gpu = "accel", "north/long" = "batch" }`, the first entry applies to jobs from every other
    site, and the second only to jobs from `north`."""
    speed: fields.Speed = 1.0
    """The site's speed, relative to the other sites. The run times in a workload are the times that
    its jobs take at their home site."""
    count: Annotated[Several, Field(le=fields.MAX_SITES)] | None = None
    """Makes this many copies of the site, named `NAME-1` and up, each with its own random numbers.
    In other keys, `NAME` stands for all of them."""
    lan: Name | None = None
    """Sites that give the same name here share a LAN. By default, each site has its own."""
    memory_per_node: fields.Size | None = None
    """The memory of each node. By default, memory limits no job."""
    disk: fields.Size | None = None
    """The most disk space that a job may ask for. Jobs' disk space is added up only under
    `disk_shares`."""
    attributes: fields.Labels = Field(default_factory=dict)
    """What a job's `requires` and `requirements` are matched against, such as
    `{ os = "linux", gpu = true }`."""
    requirements: fields.Expression | None = None
    """An expression that a job must satisfy to run here, such as `job.cpus <= 4`."""
    rank: fields.Expression | None = None
    """An expression that gives each job a score. The site starts the jobs with the highest score
    first, whatever its `order` is."""
    price: NumberOrSeries = 0
    """The price of a CPU-second here: a number, or a file of prices that vary in time. The price
    of a CPU-hour is written as `"0.05/h"`."""
    budget: fields.Money | None = Field(default=None, repr=False)
    """The most that other sites' jobs may cost here, at the site's `price`, in a simulation. Jobs
    that get none of the money stay at home."""
    budget_period: _BudgetPeriod | None = Field(default=None, repr=False)
    """How often the `budget` is renewed: each `"month"` of the log's calendar, or after a duration.
    By default, it is for the whole run."""
    watts: WattsTable | None = None
    """The power that each node draws."""
    carbon: NumberOrSeries | None = None
    """The grams of carbon in a kWh: a number, or a file of values that vary in time."""
    lend: dict[Name, Fraction] | None = None
    """The largest part of the site that jobs from other homes may hold. Give `"20%"` for all homes
    together, or a table such as `{ ctc = "10%", "*" = "20%" }`, where `*` is all homes together."""
    agreement: fields.File | None = None
    """A WS-Agreement file with the site's shares. The keys that the site sets override it."""
    partners: list[Name] | None = None
    """The sites that this one asks for bids, in place of its neighbours in the topology. Those
    sites need not have this site as a partner."""
    node_labels: fields.Labels = Field(default_factory=dict)
    """The labels that a Ray node must have to host this site, such as `{ zone = "b" }`."""
    scheduler: SchedulerOverrides = SchedulerOverrides()
    """Keys of `[scheduler]` that differ at this site."""
    workload: Workload | None = None
    """The jobs that are submitted here: a file's name, or a table that names a `file` or a
    `model`."""
    calibrated_until: Moment | None = None
    """The site's settings were fitted to the jobs before this time, so those jobs do not count in
    the verdict on how well the simulated waits match the site's recorded waits."""
    # A sweep finds its saved runs by the repr, so the next three keys are left out of the repr.
    # `__repr_args__` adds `holds` and `backend` only at a site that uses them.
    holds: list[HoldTable] | None = Field(default=None, repr=False)
    """Holds that are drawn at random for the site's jobs, and count as wait. They stand for delays
    whose cause is not known. `peergrid calibrate` learns them from a log."""
    backend: Annotated[str, one_of(BACKENDS)] | None = Field(default=None, repr=False)
    """What runs the site's jobs in a live grid. By default, they are processes. Under `slurm`, a
    job that has started keeps running even if its lease runs out. That also holds in a
    simulation."""
    slurm: BatchSystemTable | None = Field(default=None, repr=False)
    """How a site with `backend = "slurm"` reaches its cluster."""

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        yield from super().__repr_args__()
        if self.holds:
            yield "holds", self.holds
        # The backend changes a simulation too, since Slurm's jobs outlast their leases.
        if self.batch_system:
            yield "backend", self.backend
        yield from self.model_dump(include=_CHANGES, exclude_none=True).items()

    @property
    def batch_system(self) -> BatchSystemTable | None:
        return (self.slurm or BatchSystemTable()) if self.backend == "slurm" else None

    @property
    def series_files(self) -> dict[str, SeriesFile]:
        stated = ((key, vars(self)[key]) for key in SERIES_KEYS)
        return {key: source for key, source in stated if isinstance(source, SeriesFile)}

    @field_serializer("scheduler")
    def _as_it_applies(self, scheduler: SchedulerOverrides) -> Any:
        return scheduler.stated() if self.hardware else scheduler

    @field_serializer("partition_changes")
    def _as_stated(self, changes: list[PartitionTable] | None) -> Any:
        """Leaves out the defaults, which would undo a partition's own values when loaded again."""
        return changes and [one.model_dump(exclude_unset=True) for one in changes]

    @field_validator("price", mode="before")
    @classmethod
    def _by_the_second(cls, price: Any) -> Any:
        return float(hourly[1]) / 3600 if (hourly := HOURLY.fullmatch(str(price))) else price

    @field_validator("lend", mode="before", json_schema_input_type=Fraction | dict[Name, Fraction])
    @classmethod
    def _by_home(cls, lend: Any) -> Any:
        return lend if isinstance(lend, dict | None) else {REST: lend}

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        given = [key for key in ("nodes", "node_types", "hardware") if vars(self)[key] is not None]
        if self.slurm and not self.batch_system:
            raise ValueError('slurm goes with backend = "slurm"')
        if not (given or self.batch_system or isinstance(self.workload, LogFile)):
            raise ValueError("needs nodes (0 for a host that only submits), node_types or hardware")
        if self.budget is not None and not self.price:
            raise ValueError("budget needs a price: give both to the site that is paid for")
        if self.budget_period and self.budget is None:
            raise ValueError("budget_period needs a budget")
        if given[:2] == ["nodes", "node_types"]:
            raise ValueError("give only one of nodes and node_types")
        if given and "nodes" not in given and self.cpus_per_node != 1:
            raise ValueError(f"cpus_per_node goes with nodes, and not with {given[0]}")
        return self


class Scenario(Table):
    """A checked scenario, which `peergrid.load` returns. Its fields are not a public interface."""

    format: int = FORMAT
    """The version of this file format."""
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 1
    """The seed of every random draw in a run."""
    preset: Annotated[str, one_of(presets.SCENARIOS)] = "none"
    """A named set of keys, which the keys that you set override. `responsive` is the policy `late`
    with the order `sjf` and an `ageing` of 12 hours. Any other name sets `scheduler.preset`."""
    watch: Annotated[list[fields.File], _ONE_OR_MORE] | None = None
    """Files that your own code reads. A result records them among its inputs, and a sweep runs
    again when they change."""
    grid: GridTable = GridTable()
    """How the sites share jobs."""
    scheduler: SchedulerTable = SchedulerTable()
    """How each site orders and starts its own jobs."""
    topology: TopologyTable = TopologyTable()
    """Which sites are linked."""
    network: NetworkTable = NetworkTable()
    """The latency and bandwidth of the links."""
    workload: WorkloadTable = WorkloadTable()
    """Settings for the workloads of all sites."""
    vo: dict[Name, SharesTable] = Field(default_factory=dict)
    """For each virtual organization (VO), by name, how the VO's share of every site is divided
    among its groups. A VO is what Slurm calls an account."""
    site: list[SiteTable] = Field(default_factory=list)
    """The sites. There must be at least one."""
    fault: list[FaultSpec] = Field(default_factory=list)
    """The faults that strike during the run."""
    _source: str = PrivateAttr("scenario")
    # This is the document as the user gave it, without defaults or the keys of a preset.
    _as_given: dict[str, Any] = PrivateAttr(default_factory=dict)
    # These are the classes and functions in memory, by the names that the keys have for them.
    _code: dict[str, MemoryCode] = PrivateAttr(default_factory=dict)

    @property
    def source(self) -> str:
        """The files or the built-in that the user named to get this scenario, for messages."""
        return self._source

    def _title(self) -> str:
        sites = sum(site.count or 1 for site in self.site)
        size = f"{sites:,} site{'s' * (sites > 1)}"
        return f"Scenario of {size} under {label(self.grid.policy)}, with seed {self.seed}"

    def __repr__(self) -> str:
        return f"<{self._title()}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return as_html(scenario_overview(self._title(), self._as_given))

    @field_serializer("scheduler")
    def _as_it_applies(self, scheduler: SchedulerTable) -> Any:
        """Writes only the scheduler keys that the user stated, if any site has a hardware file.

        A default that was written out would override that file when the scenario is loaded again.
        """
        return scheduler.stated() if any(site.hardware for site in self.site) else scheduler

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, document: Any) -> Any:
        name = str(document.get("preset")) if isinstance(document, dict) else ""
        return presets.under(presets.SCENARIOS.get(name, {}), document)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.format != FORMAT:
            raise ValueError(f"format {self.format} is not known to this version: upgrade peergrid")
        if not self.site:
            raise ValueError("there are no sites: add a [[site]] table with a name and nodes")
        for what, tables in (("sites", self.site), ("faults", self.fault)):
            for name, uses in Counter(table.name for table in tables if table.name).items():
                if uses > 1:
                    raise ValueError(f"{uses} {what} are named {name!r}: give each its own name")
        return self


class _ForToml(GenerateJsonSchema):
    """Generates a JSON Schema that suits TOML files and the editors that check them."""

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        """Describes an optional key without null. TOML has no null, so users omit the key."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        described = super().default_schema(schema)
        if described.get("default") is None or isinstance(described["default"], dict):
            described.pop("default", None)
        # After a validator, pydantic writes a bound under its own name, such as `ge`. So the bounds
        # are given JSON Schema's names here.
        return {_BOUNDS.get(key, key): value for key, value in described.items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """Gives each key its docstring as its description.

        pydantic's `use_attribute_docstrings` would read the source in every process that loads a
        scenario, which takes a tenth of a second. Here only `peergrid schema` pays for that.
        """
        described, table = super().model_schema(schema), schema["cls"]
        meanings: dict[str, str] = {}
        for base in reversed(table.__mro__):
            if issubclass(base, Table):
                meanings |= attribute_docstrings(base)
        for name, field in table.model_fields.items():
            described["properties"][field.alias or name]["description"] = meanings[name]
        return described


def attribute_docstrings(cls: type) -> dict[str, str]:
    """Returns the string that follows each annotated attribute in the class's own source."""
    found = {}
    definition = ast.parse(inspect.getsource(cls)).body[0]
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def json_schema() -> dict[str, Any]:
    schema = Scenario.model_json_schema(schema_generator=_ForToml)
    about = {
        "title": "peergrid scenario",
        "description": "A grid of sites to simulate or to run. See docs/simulate/scenario.md.",
    }
    return {"$schema": _ForToml.schema_dialect} | schema | about
