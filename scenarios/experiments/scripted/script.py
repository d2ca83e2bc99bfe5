"""What a test may say of a job or of a time. It is checked like a scenario's keys."""

from peergrid.policies.model.job import PLAIN, Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import from_seconds
from peergrid.scenarios.spec.fields import (
    Count,
    Duration,
    Number,
    Period,
    Several,
    Size,
    Table,
)
from peergrid.scenarios.spec.loading import validated


class ScriptedJob(Table):
    runtime: Period
    estimate: Period | None = None
    cpus: Several = 1
    gpus: Count = 0
    memory: Size = 0
    input: Size = 0
    output: Size = 0
    user: str = ""
    account: str = ""
    queue: str = ""
    priority: Number = 0

    def job(self, id_: int, home: int, submit: int, speed: float, user: int) -> Job:
        request = Request(self.cpus, round(self.memory), gpus=self.gpus)
        terms = Terms(self.user, self.queue, self.priority, account=self.account)
        estimate = from_seconds(self.estimate or self.runtime)
        rest = round(self.input), round(self.output), user, None if terms == PLAIN else terms
        return Job(id_, home, submit, request, estimate, speed, *rest)


class _ScriptedTime(Table):
    seconds: Duration


def microseconds(seconds: float | str, where: str) -> int:
    return from_seconds(validated(_ScriptedTime, {"seconds": seconds}, where).seconds)
