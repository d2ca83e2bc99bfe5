"""Grid policies by the name that `grid.policy` takes."""

from policies.grid.local import Local
from policies.grid.policy import GridPolicy
from policies.grid.sender import Sender

POLICIES: dict[str, type[GridPolicy]] = {
    "local": Local,
    "sender": Sender,
}
