"""Symmetrically initiated: as `receiver` while there are volunteers, else as `sender`."""

from peergrid.policies.protocols.receiver import Receiver


class Symmetric(Receiver):
    def waits_for_volunteers(self) -> bool:
        return bool(self.volunteers)
