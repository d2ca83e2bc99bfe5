"""Reads the output of `scontrol show config`, which has the settings of slurm.conf but no nodes.

It lists every setting, under names that have spaces around the `=`. The sections that follow, such
as that of cgroups, have no setting that is used.
"""

import re

from .inventory import Inventory, Lines, Stanza, over

_TITLE = "Configuration data as of"
_SETTING = re.compile(r"\s*(\w+(?:\[\d+\])?)\s*= ?(.*)")
# This tells the output from a slurm.conf, which has neither these keys nor the value `(null)`.
_MARK = re.compile(r"\s*(?:(?:SLURM_VERSION|BOOT_TIME|HASH_VAL|NEXT_JOB_ID)\s*=|\w+\s+= \(null\))")
_SECTION = re.compile(r"\s*\w[\w ]* Configuration:?\s*|Slurmctld\(.*")
# A setting with one of these default values is dropped. The notice of ignored settings then lists
# only those that the cluster's administrator chose.
_DEFAULTS = {
    "prioritycalcperiod": "00:05:00",
    "preemptexempttime": "00:00:00",
    "schedulertimeslice": "30",
    "maxjobcount": "10000",
}
_UNIT = re.compile(r"(?<=\d) (?:sec|min|usec)$")


def is_config(lines: Lines) -> bool:
    return any(line.lstrip().startswith(_TITLE) or _MARK.match(line) for _, line in lines)


def read_config(lines: Lines, inventory: Inventory) -> None:
    settings = Stanza()
    for place, line in lines:
        if settings and _SECTION.fullmatch(line):
            break
        if setting := _SETTING.fullmatch(line):
            settings |= Stanza.of([(setting[1], _UNIT.sub("", setting[2].strip()))], place)
    for key in [key for key, usual in _DEFAULTS.items() if settings.text(key) == usual]:
        del settings[key]
    # DefMemPerGPU and DefCpuPerGPU are shown within JobDefaults.
    settings = Stanza(settings.options("jobdefaults") | settings)
    inventory.settings = over(inventory.settings, settings)
    inventory.is_configured = True
