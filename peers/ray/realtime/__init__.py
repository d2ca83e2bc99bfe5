"""The `realtime` engine: simulated jobs, on actors that follow the wall clock.

There are no windows here. Actors send messages straight to each other, and each keeps its journal
in a file, so a run shows how the protocols fare under real delays and real deaths. Its result may
therefore differ from one run to the next.

    driver.py  starts the actors, replaces those whose node is lost, and watches for the end
    actor.py   runs one group of peers
    clock.py   the scenario's clock, which runs at a multiple of the wall clock
"""
