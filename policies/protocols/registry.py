"""Grid policies by the name that `grid.policy` takes."""

from random import Random

from peergrid.policies.layers.coallocator import Coallocator
from peergrid.policies.layers.directory import ViaDirectory
from peergrid.policies.layers.mapper import Mapper
from peergrid.policies.layers.rescheduler import Rescheduler
from peergrid.policies.layers.survey import Surveyor
from peergrid.policies.own.code import Guarded
from peergrid.policies.own.protocol import OwnPolicy
from peergrid.policies.protocols.broker import Brokered
from peergrid.policies.protocols.central import Delegating
from peergrid.policies.protocols.interface import GridPolicy, SiteView
from peergrid.policies.protocols.late import Late
from peergrid.policies.protocols.local import Local
from peergrid.policies.protocols.pool import Pooling
from peergrid.policies.protocols.receiver import Receiver
from peergrid.policies.protocols.sender import Sender
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.protocols.symmetric import Symmetric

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
