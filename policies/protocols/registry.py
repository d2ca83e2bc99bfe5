"""The protocols by the names that `grid.policy` takes, and the layers that go around them."""

from peergrid.policies.protocols.layers.coallocator import Coallocator
from peergrid.policies.protocols.layers.directory import ViaDirectory
from peergrid.policies.protocols.layers.mapper import Mapper, MapperSettings
from peergrid.policies.protocols.layers.rescheduler import Rescheduler, ReschedulerSettings
from peergrid.policies.protocols.layers.survey import Surveyor
from peergrid.policies.protocols.own.adapter import ProtocolAdapter
from .adaptive import Adaptive
from .broker import Brokered
from .central import Central, Hierarchical
from .interface import Protocol, SiteView
from .late import Late
from .local import Ideal, Local
from .own import api
from .pool import Pooling
from .receiver import Receiver, Symmetric
from .sender import Sender

BASELINE = "local"  # Every gain is measured against this policy.
# These are written on the public interface, and are loaded and run as users' protocols are.
SHIPPED: dict[str, type[api.Protocol]] = {"adaptive": Adaptive}
PROTOCOLS: dict[str, type[Protocol]] = {
    BASELINE: Local,
    "sender": Sender,
    "receiver": Receiver,
    "symmetric": Symmetric,
    "pool": Pooling,
    "central": Central,
    "hierarchical": Hierarchical,
    "late": Late,
    "broker": Brokered,
    **dict.fromkeys(SHIPPED, ProtocolAdapter),
    "ideal": Ideal,
}


def protocol_named(name: str) -> type[Protocol]:
    """The class that runs a policy. Any name that is not built in is that of a user's protocol."""
    return PROTOCOLS.get(name, ProtocolAdapter)


def create_protocol(site: SiteView) -> Protocol:
    """Make a site's protocol, and wrap it in the layers that the settings call for."""
    settings = site.settings
    protocol = inner = protocol_named(settings.policy)(site)
    is_mapped = settings.has_deadlines_or_budgets or settings.of(MapperSettings).mapping != "none"
    period = settings.of(ReschedulerSettings).reschedule
    if is_mapped or period or settings.coallocate:
        protocol = surveyor = Surveyor(protocol)
        if is_mapped:
            protocol = Mapper(protocol, surveyor)
        if period:
            protocol = Rescheduler(protocol, surveyor, period)
        if settings.coallocate:
            protocol = Coallocator(protocol, surveyor)
    has_directory = settings.partners == "directory" and inner.shares_jobs
    return ViaDirectory(protocol) if has_directory else protocol
