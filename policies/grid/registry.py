"""Grid policies by the name that `grid.policy` takes."""

from random import Random

from policies.grid.central import Delegating
from policies.grid.directory import ViaDirectory
from policies.grid.late import Late
from policies.grid.local import Local
from policies.grid.policy import GridPolicy, SiteView
from policies.grid.pool import Pooling
from policies.grid.receiver import Receiver
from policies.grid.sender import Sender
from policies.grid.settings import Settings
from policies.grid.symmetric import Symmetric

POLICIES: dict[str, type[GridPolicy]] = {
    "local": Local,
    "sender": Sender,
    "receiver": Receiver,
    "symmetric": Symmetric,
    "pool": Pooling,
    "central": Delegating,
    "hierarchical": Delegating,
    "late": Late,
}


def create_policy(site: SiteView, settings: Settings, random: Random) -> GridPolicy:
    policy = POLICIES[settings.policy](site, settings, random)
    if settings.partners == "directory" and settings.policy != "local":
        return ViaDirectory(policy)
    return policy
