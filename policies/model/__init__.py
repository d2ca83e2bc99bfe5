"""What schedulers and protocols decide on: jobs, what they ask for, and what sites offer.

Begin with `job.py` and `machine.py`. These types are immutable, and most travel in messages. A type
that is marked `array_like` is sent and stored as a list of its fields, without their names. So a
new field must go last and have a default.
"""
