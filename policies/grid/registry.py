"""Grid policies by the name that `grid.policy` takes."""

from random import Random

from policies.grid.broker import Brokered
from policies.grid.central import Delegating
from policies.grid.late import Late
from policies.grid.local import Local
from policies.grid.policy import GridPolicy, SiteView
from policies.grid.pool import Pooling
from policies.grid.receiver import Receiver
from policies.grid.sender import Sender
from policies.grid.settings import Settings
from policies.grid.symmetric import Symmetric
from policies.layers.coallocator import Coallocator
from policies.layers.directory import ViaDirectory
from policies.layers.mapper import Mapper
from policies.layers.rescheduler import Rescheduler
from policies.layers.survey import Surveyor
from policies.own.code import Guarded
from policies.own.grid import OwnPolicy

POLICIES: dict[str, type[GridPolicy]] = {
    "local": Local,
    "sender": Sender,
    "receiver": Receiver,
    "symmetric": Symmetric,
    "pool": Pooling,
    "central": Delegating,
    "hierarchical": Delegating,
    "late": Late,
    "broker": Brokered,
}


def create_policy(
    site: SiteView, settings: Settings, random: Random, own: Guarded | None
) -> GridPolicy:
    given = (site, settings, random)
    policy = OwnPolicy(*given, own) if own else POLICIES[settings.policy](*given)
    is_mapped = settings.has_requests or settings.mapping != "none"
    if is_mapped or settings.reschedule or settings.coallocate:
        policy = surveyor = Surveyor(policy)
        if is_mapped:
            policy = Mapper(policy, surveyor)
        if settings.reschedule:
            policy = Rescheduler(policy, surveyor, settings.reschedule)
        if settings.coallocate:
            policy = Coallocator(policy, surveyor)
    if settings.partners == "directory" and settings.policy != "local":
        return ViaDirectory(policy)
    return policy
