"""A site's scheduler keys. Its own win over `[scheduler]`, and those over its hardware file's."""

from typing import Any

from peergrid.scenarios.spec import presets
from peergrid.scenarios.spec.loading import validated
from peergrid.scenarios.spec.scheduler import SchedulerTable
from peergrid.scenarios.spec.schema import Scenario
from .expanded import ExpandedSite

Keys = dict[str, Any]


def scheduler_keys(site: ExpandedSite, scenario: Scenario) -> Keys:
    common, own = scenario.scheduler.model_dump(), site.table.scheduler.model_dump()
    theirs = site.hardware.scheduler if site.hardware else {}
    preset = theirs.get("preset")
    if not preset or (common | own)["preset"] not in ("none", preset):
        keys = common | own
        return keys | {"allocate": keys["allocate"] or theirs.get("allocate")}
    for table in (scenario.scheduler, site.table.scheduler):
        theirs = presets.under(theirs, table.stated()) | {"preset": preset}
    return validated(SchedulerTable, theirs, f"site.{site.name}.scheduler").model_dump()
