"""Protocols decide which site gets each job. A scenario picks one with `grid.policy`.

Begin with `interface.py`, which says what a protocol is, and then read `bidding.py` and
`sender.py`, the default. `registry.py` lists all the protocols by name.

- `sender.py`, `receiver.py` and `late.py` hold auctions among sites. They extend `bidding.py`.
- `pool.py`, `central.py` and `broker.py` let a service choose. They extend `hub.py`, which uses
  `hub_view.py` and `selectors.py`.
- `local.py` has the two baselines. In one the sites share nothing, and in the other they act as one
  machine.
- `adaptive.py` is written on the public interface, as a user's protocol is.
- `layers/` adds features to any protocol, and `own/` runs the code that users write.
"""
