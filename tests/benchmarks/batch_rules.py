"""The KTH-SP2 log under the presets of batch systems, beside the release."""

from measure import judge, run, sets

from tests.helpers import shared


def batch_rules():
    log, released = shared("data/swf/KTH-SP2-1996-2.swf.gz"), {}
    for preset in ("maui", "lsf"):
        options = sets(scheduler__preset=preset)
        released[preset] = run(f"{preset}, released", log, *options, released=True).cpu
    released["slurm"] = min(released.values())  # the release has no such preset
    for preset, before in released.items():
        cost = run(preset, log, *sets(scheduler__preset=preset))
        judge(f"KTH-SP2 under {preset}, times faster", before / cost.cpu, at_least=8)
