"""The table that describes which of a site's jobs are held for no known cause, and for how long."""

from typing import Annotated

from pydantic import Field

from .fields import Duration, Fraction, Several, Table


class HoldTable(Table):
    """A class of jobs, some of which are held before they join the queue. A job belongs to the
    first class whose bounds it is within. The hold counts as part of its wait."""

    max_cpus: Several | None = None
    """The class has only jobs of up to this many CPUs."""
    max_estimate: Duration | None = None
    """The class has only jobs with an estimate of up to this long."""
    share: Fraction = 1.0
    """The share of the class's jobs that are held."""
    lengths: Annotated[list[Duration], Field(min_length=1)]
    """A held job is held for one of these times. Each is equally likely."""
