"""Weights on what a job takes: Slurm's TRESBillingWeights and PriorityWeightTRES.

Resources are `cpu`, `memory` in GiB, `node`, `gpu`, and `gpu:TYPE`. A GPU of a known type counts
both as `gpu` and as `gpu:TYPE`.
"""

from collections import Counter
from collections.abc import Iterable

from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.cluster import UNLIMITED, NodeType
from peergrid.policies.model.nodes.demand import default_memory
from peergrid.policies.model.nodes.fit import Fit
from peergrid.policies.model.resources import NodeShares
from .rules import Amounts, Rules

GIB = 2**30


class Billing:
    """Works out how much a job's resources count in one site's fair share and priorities."""

    def __init__(self, rules: Rules, machine: Machine) -> None:
        self._rules, self._machine = rules, machine
        has_factors = any(qos.usage_factor != 1 for qos in rules.accounting.qos)
        # Without billing weights or usage factors, a job is billed for its slots alone.
        self.counts_slots = not (rules.billing or has_factors)
        self._totals: dict[str, Amounts] = {}  # This caches each partition's total resources.

    def rate(self, job: Job, slots: int, shares: NodeShares) -> float:
        """Return how many slots fair share bills a job for, while it has these slots and nodes."""
        machine, rules = self._machine, self._rules
        fit = machine.fit(job)
        bill: float = slots * machine.cpus_per_slot
        if weights := rules.billing.get(fit.partition.name if fit else "") or rules.billing.get(""):
            taken = self._asked(job, fit, slots) | self._given(job, fit, shares)
            bill = _combined(weights, taken, rules.billing_rule)
        qos = rules.accounting.qos_of(job)
        return bill * (qos.usage_factor if qos else 1.0) / machine.cpus_per_slot

    def priority(self, job: Job, fit: Fit | None, slots: int) -> float:
        """The priority that a job gets for the share of its partition's resources that it takes."""
        weights, asked = self._rules.weights.resources, self._asked(job, fit, slots)
        if "resources" in self._rules.unnormalized:
            return sum(weight * asked.get(name, 0) for name, weight in weights.items())
        whole = self._whole(fit)
        named = (name for name in weights if name in asked and whole.get(name))
        return sum(weights[name] * asked[name] / whole[name] for name in named)

    def _asked(self, job: Job, fit: Fit | None, slots: int) -> Amounts:
        machine, request = self._machine, job.request
        cpus, memory = slots * machine.cpus_per_slot, request.memory
        nodes = fit.nodes if fit else -(-cpus // machine.cpus_per_node)
        if fit and not memory:
            partition = fit.partition
            memory = default_memory(request, partition) or nodes * (partition.memory_per_node or 0)
            takes_all = request.omits_memory and partition.gives_all_memory and not memory
            if takes_all or request.all_memory:
                memory = nodes * (machine.memory_per_node or 0)
        asked = {"cpu": cpus, "node": nodes, "memory": memory / GIB, "gpu": 0.0}
        for part in request.components or (request,):
            for name in ("gpu", f"gpu:{part.gpu_type}") if part.gpu_type else ("gpu",):
                asked[name] = asked.get(name, 0) + part.gpu_amount
        return asked

    def _given(self, job: Job, fit: Fit | None, shares: NodeShares) -> Amounts:
        """Return the amounts that depend on the job's nodes: their count, memory and GPU types."""
        cluster, request = self._machine.cluster, job.request
        if not (cluster and fit):
            return {}
        if not shares:  # The job has yet to start, or else all the nodes are alike.
            kinds = [cluster.types[kind] for kind in fit.partition.types]
            names = {name for kind in kinds for name in kind.gpu_types}
            is_settled = len(names) == 1 and not request.gpu_type
            return {f"gpu:{names.pop()}": request.gpu_amount} if is_settled else {}
        given: Amounts = {"node": len(shares)}
        if memory := sum(share[3] for share in shares if share[3] < UNLIMITED):
            given["memory"] = memory / GIB
        for share in shares if request.gpus else ():
            for types, gpus in cluster.gpus_in(share):
                for name in types[:1]:
                    given[f"gpu:{name}"] = given.get(f"gpu:{name}", 0) + gpus
        return given

    def _whole(self, fit: Fit | None) -> Amounts:
        machine, name = self._machine, fit.partition.name if fit else ""
        if name not in self._totals:
            memory = machine.memory_per_node or UNLIMITED
            kinds = [NodeType("", machine.nodes, machine.cpus_per_node, memory)]
            if fit and machine.cluster:
                kinds = [machine.cluster.types[kind] for kind in fit.partition.types]
            self._totals[name] = _total_of(kinds)
        return self._totals[name]


def _total_of(kinds: Iterable[NodeType]) -> Amounts:
    total = Counter[str]()
    for kind in kinds:
        each = {"node": 1, "cpu": kind.cpus, "gpu": kind.gpus}
        each |= {"memory": kind.memory} if kind.memory != UNLIMITED else {}
        for group in kind.gpu_groups:
            each |= {f"gpu:{n}": each.get(f"gpu:{n}", 0) + group.count for n in group.types}
        total.update({name: amount * kind.count for name, amount in each.items()})
    return {**total, "memory": total["memory"] / GIB}


def _combined(weights: Amounts, taken: Amounts, rule: str) -> float:
    bills = {name: weight * taken.get(name, 0) for name, weight in weights.items()}
    if rule == "sum":
        return sum(bills.values())
    added = [name for name in bills if rule == "max-plus-gpus" and name.startswith("gpu")]
    greatest = max((bill for name, bill in bills.items() if name not in added), default=0.0)
    return greatest + sum(bills[name] for name in added)
