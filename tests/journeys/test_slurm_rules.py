"""An operator runs a long log under their cluster's own slurm.conf, with a QOS that limits GPUs."""

from random import Random

import polars as pl

CONF = """\
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
PriorityType=priority/multifactor
PriorityWeightFairshare=1000
NodeName=c[1-30] Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=128000
NodeName=g[1-4] Sockets=2 CoresPerSocket=8 RealMemory=256000 Gres=gpu:a100:2,gpu:1g.10gb:7
PartitionName=cpu Nodes=c[1-30] Default=YES
PartitionName=gpu Nodes=g[1-4]
"""
SCENARIO = """\
[[site]]
name = "centre"
workload = "jobs.csv"
hardware = "slurm.conf"
scheduler = { default_qos = "normal", qos = [{ name = "normal", max_running_gpus_per_user = 2 }] }
"""


def most_at_once(jobs):
    changes = [jobs.select(time="finish", by=-1), jobs.select(time="start", by=1)]
    return pl.concat(changes).sort("time", "by")["by"].cum_sum().max()


def test_a_real_clusters_rules_hold_over_a_long_log(peergrid, result_folder, tmp_path):
    random, rows = Random(1), []
    for number in range(40_000):
        gpu = random.choice(["", "", "", "", "a100", "1g.10gb"])
        cpus = 1 if gpu else random.choice([1, 3, 16, 64])
        runtime, user = random.randint(60, 3000), f"u{random.randint(1, 8)}"
        rows.append((number * 40, runtime, 2 * runtime, cpus, "1GB", user, int(bool(gpu)), gpu))
    names = ["submit", "runtime", "estimate", "cpus", "memory", "user", "gpus", "gpu_type"]
    asked = pl.DataFrame(rows, names, orient="row")
    asked.write_csv(tmp_path / "jobs.csv")
    (tmp_path / "slurm.conf").write_text(CONF)
    (tmp_path / "centre.toml").write_text(SCENARIO)

    assert "The audit passed" in peergrid("run", "centre.toml")
    ran = pl.read_csv(result_folder() / "jobs.csv").sort("job")
    jobs = asked.with_columns(ran.select("start", "finish", "state"))
    assert set(jobs["state"]) == {"completed"}
    assert most_at_once(jobs.filter(gpu_type="a100")) == 8
    assert {most_at_once(own) for own in jobs.filter(gpus=1).partition_by("user")} == {2}
