"""Lists the settings of Slurm that affect scheduling, but that the simulator leaves out.

The user sees them in a notice, and can judge how far to trust the model.
"""

import re
from collections.abc import Iterator

from . import slurm_nodes, slurm_scheduler
from .inventory import Inventory, Stanza
from .slurm_scheduler import is_weighed, preempt_modes

_AFFECTS_SCHEDULING = re.compile(
    r"priority.*|preempt.*|fairshare.*|topology(plugin|param)|licenses|jobsubmitplugins|maxjobcount"
    r"|maxmemper.*|defcpupergpu|overtimelimit|suspendtime|schedulertimeslice|mcsplugin"
    r"|accountingstorageenforce|resvoverrun|nodefeaturesplugins|burstbuffertype"
)
_USED = {
    "prioritytype",
    "prioritymaxage",
    "prioritydecayhalflife",
    "priorityfavorsmall",
    "priorityweightage",
    "priorityweightjobsize",
    "priorityweightfairshare",
    "priorityflags",
    "priorityweightpartition",
    "preempttype",
    "preemptmode",
    "fairsharedampeningfactor",
    "priorityweightqos",
    "priorityweightassoc",
    "priorityweighttres",
}
_USED_OPTIONS = {
    "schedulerparameters": {
        "bf_max_job_test",
        "max_job_bf",
        "bf_max_job_user",
        "bf_window",
        "bf_interval",
    },
    "priorityflags": {
        "no_fair_tree",
        "fair_tree",
        "depth_oblivious",
        "max_tres",
        "max_tres_gres",
        "no_normal_part",
        "no_normal_qos",
        "no_normal_assoc",
        "no_normal_tres",
        "no_normal_all",
    },
    "selecttypeparameters": {
        "cr_cpu",
        "cr_cpu_memory",
        "cr_core",
        "cr_core_memory",
        "cr_memory",
        "cr_socket",
        "cr_socket_memory",
        "cr_one_task_per_core",
        "multiple_sharing_gres_pj",
        # The next two options only decide where a job's tasks are placed, so they need no notice.
        "cr_core_default_dist_block",
        "cr_pack_nodes",
    },
}
_HARMLESS = {
    "nodeaddr",
    "nodehostname",
    "bcastaddr",
    "port",
    "reason",
    "cpubind",
    "tmpdisk",
    "hidden",
    "allocnodes",
    "disablerootjobs",
    "resumetimeout",
    "suspendtimeout",
}
_NEUTRAL = re.compile(r"|0|-1|no|off|all|up|unlimited|infinite|\w+/(none|default|flat)")


def ignored_settings(inventory: Inventory, has_accounts: bool) -> list[str]:
    """Returns the cluster's settings that are set and are not modelled."""
    settings = Stanza(inventory.settings)
    if has_accounts:
        settings.pop("accountingstorageenforce", None)
    names = [
        value.key
        for key, value in settings.items()
        if _AFFECTS_SCHEDULING.fullmatch(key) and key not in _USED and _is_set(settings, key)
    ]
    for key, used in _USED_OPTIONS.items():
        names += [value.key for name, value in settings.options(key).items() if name not in used]
    names += _not_weighed(settings, "priorityweighttres")
    if "qos" in settings.text("preempttype").lower():
        names.append(str(settings["preempttype"]))
    modes = preempt_modes(inventory)
    if "gang" in settings.text("preemptmode").lower() and "suspend" not in modes:
        names.append("PreemptMode=GANG")
    if "cancel" in modes:
        names.append("PreemptMode=CANCEL (such jobs are requeued)")
    if len(set(modes)) > 1:
        names.append("that partitions differ in PreemptMode")
    return names


def ignored_of_nodes(inventory: Inventory) -> list[str]:
    """Returns the keys of nodes and partitions that are not used.

    A key that is not known at all is listed too, since it may be misspelt.
    """
    names: list[str] = []
    for stanza in {id(stanza): stanza for stanza in inventory.nodes.values()}.values():
        names += _unknown(stanza, slurm_nodes.NODE_KEYS)
        resources = slurm_nodes.generic_resources(stanza)
        names += [f"Gres={name}" for name, _, _ in resources if name not in slurm_nodes.MODELLED]
    for stanza in inventory.partitions.values():
        names += _unknown(stanza, {*slurm_scheduler.PARTITION_KEYS, "qos"})
        if re.fullmatch(r"(?i)yes(?!:1$).*", stanza.text("oversubscribe")):
            names.append(f"{stanza['oversubscribe']} (no job is taken to ask to share)")
        if stanza.text("exclusive").upper() not in ("", "NO", "NODE"):
            names.append(str(stanza["exclusive"]))
        names += _not_weighed(stanza, "tresbillingweights")
    return list(dict.fromkeys(names))


def _not_weighed(stanza: Stanza, key: str) -> list[str]:
    weights = stanza.options(key).items()
    return [f"{value.key} in {stanza[key].key}" for name, value in weights if not is_weighed(name)]


def _unknown(stanza: Stanza, known: set[str]) -> Iterator[str]:
    for key, value in stanza.items():
        if key not in known and key not in _HARMLESS and _is_set(stanza, key):
            yield f"a partition's {value}" if key == "state" else value.key


def _is_set(stanza: Stanza, key: str) -> bool:
    return not _NEUTRAL.fullmatch(stanza.text(key).lower())
