"""A site's scheduler keys. Its own win over `[scheduler]`, and those over its hardware file's."""

from typing import Any

from peergrid.scenarios.read.spec import presets
from peergrid.scenarios.read.spec.loading import validated
from peergrid.scenarios.read.spec.scheduler import SchedulerTable
from peergrid.scenarios.read.spec.schema import Scenario
from .expanded import ExpandedSite

Keys = dict[str, Any]


def scheduler_keys(site: ExpandedSite, scenario: Scenario) -> Keys:
    common, own = scenario.scheduler.model_dump(), site.table.scheduler.model_dump()
    theirs = site.hardware.scheduler if site.hardware else {}
    preset = theirs.get("preset")
    if not preset or (common | own)["preset"] not in ("none", preset):
        keys = common | own
        return keys | {"allocate": keys["allocate"] or theirs.get("allocate")}
    # What the user has only by naming the same preset must not undo the file's settings.
    usual = SchedulerTable(preset=preset).model_dump(exclude_unset=True)
    stated = scenario.scheduler.model_dump(exclude_unset=True)
    stated, own = (_beyond(keys, usual) for keys in (stated, own))
    merged = validated(SchedulerTable, presets.under(theirs, stated), f"site.{site.name}.hardware")
    return merged.model_dump() | own


def _beyond(keys: Keys, usual: Keys) -> Keys:
    if keys.get("preset") != usual["preset"]:
        return {key: value for key, value in keys.items() if key != "preset"}
    return {key: value for key, value in keys.items() if key not in usual or usual[key] != value}
