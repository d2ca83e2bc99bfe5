"""What schedulers and protocols decide on: jobs, what they ask for, and what sites offer.

Begin with `job.py` and `machine.py`. These types are immutable, and most travel in messages. Those
that are `array_like` are sent and stored by the position of their fields, so a new field goes last
and has a default.
"""
