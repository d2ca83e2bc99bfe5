"""Says in a sentence why the jobs of a site waited in its log.

This file is separate from waiting.py so that the command line can import it without polars.
"""

from typing import Any

from peergrid.policies.model.units import show_time

SITES_TOLD = 3
# Each cause has a label, and a phrase that follows a share, as in "15% was for lack of nodes".
WORDS = {
    "full": ("machine full", "for lack of nodes"),
    "behind": ("behind another job", "behind other jobs"),
    "limit": ("at a limit", "at limits"),
    "outage": ("in an outage", "in outages"),
    "held": ("held", "held for no cause that the log shows"),
}
_LEAST_TOLD = 0.02
_BRIEF = 60  # A real scheduler's cycle alone can cause a mean wait of this many seconds.


def why_jobs_waited(summary: dict[str, Any]) -> list[str]:
    """Return a sentence for each of the busiest sites whose logs show any waiting."""
    sites = {name: site for name, site in summary["sites"].items() if site.get("recorded_waiting")}
    busiest = sorted(sites, key=lambda name: -sites[name]["jobs"])[:SITES_TOLD]
    return [_sentence(name, sites[name]) for name in busiest]


def _sentence(name: str, site: dict[str, Any]) -> str:
    shares = site["recorded_waiting"]
    full = shares["full"]
    amount = f"{full:.0%}" if full >= 0.5 else f"only {full:.0%}" if full >= 0.005 else "none"
    others = [cause for cause in WORDS if cause != "full" and shares[cause] >= _LEAST_TOLD]
    others.sort(key=lambda cause: -shares[cause])
    parts = [
        f"{shares[cause]:.0%} {'' if place else 'was '}{WORDS[cause][1]}"
        for place, cause in enumerate(others)
    ]
    listed = ", ".join(parts[:-1]) + (", and " if len(parts) > 1 else "") + "".join(parts[-1:])
    sentence = f"In the log of {name}, {amount} of the waiting was {WORDS['full'][1]}"
    sentence += f": {listed}." if parts else "."
    if (wait := site.get("recorded_wait") or _BRIEF) < _BRIEF:
        sentence += f" Its jobs waited just {show_time(wait)} on average."
    return sentence
