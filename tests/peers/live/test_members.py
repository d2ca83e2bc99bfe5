"""A user's protocol in a live grid hears of the sites that join and leave."""

from dataclasses import replace

from peergrid.scenarios.experiments.instances import instance_in

LISTENING = """\
import peergrid

class Listening(peergrid.Protocol):
    def joined(self, site):
        self.site.save([*(self.site.saved or []), f"+{site}"])

    def left(self, site):
        self.site.save([*(self.site.saved or []), f"-{site}"])
"""


def test_it_hears_of_each_change_once(pretend, scenario, write):
    policy = {"grid.policy": f"{write(LISTENING, 'listening.py')}:Listening"}
    sites = {name: {"nodes": 1} for name in "abc"}
    grid = pretend({name: sites[name] for name in "ab"}, policy)
    grid.run(1)
    grid.join(scenario(sites, policy))
    grid.run(1)
    grid.layout = replace(grid.layout, grid=grid.layout.grid.without({1}))
    for _ in range(2):  # The site is killed, and restarts with the new members.
        grid.processes[0].boot()
        grid.run(1)
    assert instance_in(grid.processes[0].peer.site, "a").site.saved == ["+c", "-b"]
