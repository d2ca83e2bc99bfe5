"""Keeps a home's jobs within the budgets of priced sites.

Every policy places its jobs by calling `Home.award`, so that is where budgets are enforced.
`policies/model/budget.py` decides which jobs get the money.
"""

from peergrid.peers.grid import Grid
from peergrid.policies.model.budget import Purse
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import FAR
from .runner import Runner


class Spending:
    """One home's purses, by the number of the site at which each is spent."""

    def __init__(self, grid: Grid, runner: Runner) -> None:
        self._grid, self._runner, self._out = grid, runner, runner.out
        self.purses: dict[int, Purse] = {}
        for allowance in grid.sites[runner.out.peer].allowances:
            site = grid.sites[allowance.site]
            prices = site.meter.price if site.meter else None
            self.purses[allowance.site] = Purse(allowance, site.machine, prices)

    def allows(self, job: Job, site: int) -> bool:
        if not (purse := self.purses.get(site)):
            return True
        now = self._out.now
        entry = self._runner.scheduler.offer(job, now)
        # Some policies hold a job back, so the time that it has waited counts too.
        wait = self._runner.wait(entry) + now - job.submit if entry else FAR
        return purse.allows(job, wait, now)

    def pay_or_divert(self, job: Job, site: int) -> int | None:
        """Pay for the job at `site` and return that site, if its budget allows the job.

        Otherwise return the job's home. If the job can never run at home, return a partner that has
        no budget and can run the job, or None if there is no such partner.
        """
        if self.allows(job, site):
            if purse := self.purses.get(site):
                purse.pay(job)
            return site
        home, sites = self._out.peer, self._grid.sites
        if not self._runner.scheduler.never_fits(job, self._out.now):
            return home
        others = (other for other in self._grid.topology.partners(home) if other not in self.purses)
        return next((other for other in others if sites[other].machine.can_run(job)), None)

    def replaced(self, job: Job, site: int, kept: int) -> None:
        """Refund an attempt that gave no result, unless a checkpoint `kept` some of its work."""
        if (purse := self.purses.get(site)) and kept:
            purse.keep(job)
        elif purse:
            purse.settle(job, None)

    def concluded(self, job: Job, site: int, ran: tuple[int, int] | None) -> None:
        for number, purse in self.purses.items():
            purse.settle(job, ran if number == site else None)
            purse.learn(job, ran)

    def restart(self) -> None:
        for purse in self.purses.values():
            purse.restart(self._out.now)
