"""`twelve-servers` under `sender`, with an actor for each site. It takes about five minutes."""

from measure import judge, run


def actor_each():
    inline = run("the release, inline", "twelve-servers", released=True)
    each = run("per site", "twelve-servers", "--actors", "per-site", engine="ray")
    windows = each.summary["run"]["actor_calls"]
    print(f"  {windows:,} windows, of {each.wall / windows * 1000:.2f} ms")
    judge("an actor for each site over the release's inline", each.wall / inline.wall, at_most=8)
