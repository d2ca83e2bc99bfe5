"""The scenario file. docs/simulate/scenario.md explains each key."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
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
from . import fields, presets
from .agreement import AgreementTable, SharesTable
from .batch_system import BatchSystemTable
from .energy import SERIES_KEYS, NumberOrSeries, SeriesFile, WattsTable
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
from .hardware import NodeTypeTable, PartitionTable
from .own import built_in_or_own
from .scheduler import SchedulerOverrides, SchedulerTable
from .workload import LogFile, ReadingKeys, Workload

FORMAT = 1
_ONE_OR_MORE = BeforeValidator(
    lambda files: files if isinstance(files, list) else [files],
    json_schema_input_type=str | list[str],
)
BACKENDS = ("process", "slurm")
KINDS = ("complete", "ring", "star", "tree", "lattice", "regular", "small-world", "scale-free")

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


class GridTable(Table):
    policy: Annotated[str, built_in_or_own("policy", PROTOCOLS)] = Settings().policy
    threshold: Duration = Settings().threshold // SECOND
    fanout: Count = Settings().fanout
    bid_timeout: Period | None = None
    reoffer: Period | None = None
    max_hops: Count = Settings().max_hops
    placeholders: Several = LateSettings().placeholders
    service_time: Duration = Settings().service_time // SECOND
    data_aware: bool = Settings().data_aware
    free_below: Fraction = ReceiverSettings().free_below
    interval: Period = Settings().interval // SECOND
    hold: Period = Settings().hold // SECOND
    partners: Annotated[str, one_of(["graph", "directory"])] = Settings().partners
    discovery: Annotated[str, one_of(["push", "pull", "push-pull"])] = CentralSettings().discovery
    selector: Annotated[str, built_in_or_own("selector", SELECTORS)] = Settings().selector
    branching: Annotated[Count, Field(ge=2)] = CentralSettings().branching
    lease: Period = Settings().lease // SECOND
    max_replans: Count = Settings().max_replans
    replicas: Annotated[Count, Field(le=8)] | None = None
    brokers: Annotated[Several, Field(le=1000)] = BrokerSettings().brokers
    strategy: Annotated[str, one_of(STRATEGIES)] = MapperSettings().strategy
    mapping: Annotated[str, one_of(["none", *MAPPINGS])] = MapperSettings().mapping
    batch: Duration = MapperSettings().batch // SECOND
    steps: Annotated[Count, Field(le=10**7)] = MapperSettings().steps
    reschedule: Annotated[Duration, Field(ge=1)] | None = None
    move_cost: Duration = Settings().move_cost // SECOND
    coallocate: bool = Settings().coallocate
    coallocation_overhead: Fraction = CoallocatorSettings().coallocation_overhead
    params: dict[str, Any] | None = None  # checked in set-up, once the protocol is loaded

    @property
    def protocol(self) -> type[Protocol]:
        return protocol_named(self.policy)


class TopologyTable(Table):
    kind: Annotated[str, one_of(KINDS)] | None = None
    degree: Several | None = None
    file: fields.File | None = None
    edges: list[tuple[Name, Name]] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.kind, self.file, self.edges)) > 1:
            raise ValueError("give only one of kind, file and edges")
        return self


class NetworkTable(Table):
    latency: Duration = 0.05
    wan_bandwidth: fields.Rate = 5e6
    lan_bandwidth: fields.Rate = 1e8


class WorkloadTable(ReadingKeys):
    data_per_cpu_second: fields.Size = 0
    output_ratio: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    scale: Annotated[Positive, Field(le=1000)] = 1.0
    from_: Duration | None = Field(default=None, alias="from")
    until: Duration | None = None
    warm_up: Duration | None = None
    daily_cycle: bool = True
    serial: Fraction = 0.05

    @model_validator(mode="after")
    def _span_is_not_empty(self) -> Self:
        if self.until is not None and self.until <= (self.from_ or 0):
            raise ValueError("until must be later than from")
        return self


class SiteTable(AgreementTable):
    name: Name
    nodes: Count | None = None
    cpus_per_node: Several = 1
    hardware: Annotated[list[fields.File], _ONE_OR_MORE, Field(min_length=1)] | None = None
    node_types: Annotated[list[NodeTypeTable], Field(min_length=1)] | None = None
    partitions: list[PartitionTable] | None = None
    partition_map: dict[Name, Name] | None = None
    speed: fields.Speed = 1.0
    count: Annotated[Several, Field(le=fields.MAX_SITES)] | None = None
    lan: Name | None = None
    memory_per_node: fields.Size | None = None
    disk: fields.Size | None = None
    attributes: fields.Labels = Field(default_factory=dict)
    requirements: fields.Expression | None = None
    rank: fields.Expression | None = None
    price: NumberOrSeries = 0
    watts: WattsTable | None = None
    carbon: NumberOrSeries | None = None
    lend: dict[Name, Fraction] | None = None
    agreement: fields.File | None = None
    partners: list[Name] | None = None
    node_labels: fields.Labels = Field(default_factory=dict)
    scheduler: SchedulerOverrides = SchedulerOverrides()
    workload: Workload | None = None
    calibrated_until: Duration | None = None
    # Kept sweeps are found by the repr, so these are left out of it where they are not set.
    backend: Annotated[str, one_of(BACKENDS)] | None = Field(default=None, repr=False)
    slurm: BatchSystemTable | None = Field(default=None, repr=False)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        yield from super().__repr_args__()
        if self.batch_system:  # whose jobs outlast their leases, in a simulation too
            yield "backend", self.backend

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
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        if given and given != ["nodes"] and self.cpus_per_node != 1:
            raise ValueError(f"cpus_per_node goes with nodes, and not with {given[0]}")
        return self


class Scenario(Table):
    """A checked scenario. Get one from `peergrid.load`; its fields are not a public interface."""

    format: int = FORMAT
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 1
    preset: Annotated[str, one_of(presets.SCENARIOS)] = "none"
    watch: Annotated[list[fields.File], _ONE_OR_MORE] | None = None
    grid: GridTable = GridTable()
    scheduler: SchedulerTable = SchedulerTable()
    topology: TopologyTable = TopologyTable()
    network: NetworkTable = NetworkTable()
    workload: WorkloadTable = WorkloadTable()
    vo: dict[Name, SharesTable] = Field(default_factory=dict)
    site: list[SiteTable] = Field(default_factory=list)
    fault: list[FaultSpec] = Field(default_factory=list)
    _source: str = PrivateAttr("scenario")
    _as_given: dict[str, Any] = PrivateAttr(default_factory=dict)  # without defaults or preset

    @property
    def source(self) -> str:
        """What the user named to get this scenario, for messages."""
        return self._source

    @field_serializer("scheduler")
    def _as_it_applies(self, scheduler: SchedulerTable) -> Any:
        """A default, once written down, would win over what a site's hardware file says."""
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
    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        """TOML has no null: such a key is left out."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        described = super().default_schema(schema)
        if described.get("default") is None or isinstance(described["default"], dict):
            described.pop("default", None)
        # Bounds that follow a validator keep pydantic's names.
        return {_BOUNDS.get(key, key): value for key, value in described.items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = Scenario.model_json_schema(schema_generator=_ForToml)
    about = {
        "title": "peergrid scenario",
        "description": "docs/simulate/scenario.md explains each key.",
    }
    return {"$schema": _ForToml.schema_dialect} | schema | about
