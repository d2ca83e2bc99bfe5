"""A simulated Slurm cluster, for the commands in `commands.py` to answer for. It is no real one.

    environment = install(tmp_path / "slurm", simulate())   # It has the PATH to run `collect` with.

The cluster `kestrel` has 16 CPU nodes and 2 GPU nodes, QOS with limits, a tree of accounts, two
outages, a maintenance and a reservation for a course. peergrid schedules its jobs, and the result
is put as Slurm's database would hold it. For a folder of commands to try by hand, run:

    python tests/stand_in/cluster.py FOLDER
"""

import json
import os
import random
import shlex
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import tomli_w

import peergrid
from peergrid.scenarios.readers.host_names import fold

NAME, HOUR, DAY = "kestrel", 3600, 86400
ACCOUNTS = {  # Each has its parent, its shares and its users.
    "humanities": ("root", 30, ["fatima", "gustav"]),
    "sciences": ("root", 70, []),
    "genomics": ("sciences", 1, ["dmitri", "esther", "rosalind"]),
    "plasma": ("sciences", 2, ["annika", "bogdan", "chiara"]),
}
USERS = {user: account for account, (_, _, users) in ACCOUNTS.items() for user in users}
NODES = {f"wren{n:02}": ("compute", 32, 0, "icelake") for n in range(1, 17)}
NODES |= {f"hawk{n}": ("accel", 32, 4, "milan") for n in (1, 2)}
# These have the nodes, and the start and the length as shares of the whole period.
OUTAGES = [("wren[01-04]", range(1, 5), 0.2, 0.1), ("wren[11-16]", range(11, 17), 0.75, 0.06)]
RESERVATIONS = {"firmware": (fold(NODES), 0.45, 0.03), "bootcamp": ("wren[05-08]", 0.6, 0.05)}


def simulate(days=28, start=None, seed=1):
    """Returns the cluster after `days` of jobs from `start`, which by default end a week ago."""
    start = start or (int(time.time()) // DAY - days - 7) * DAY

    def window(at, length):
        return {"at": round(at * days * 24) * HOUR, "duration": round(length * days * 24) * HOUR}

    def dated(at, length):
        begin, seconds = window(at, length).values()
        return {"Cluster": NAME, "Start": start + begin, "End": start + begin + seconds}

    jobs = _draw_jobs(days, window(*RESERVATIONS["bootcamp"][1:]), random.Random(seed))
    with TemporaryDirectory() as folder:
        workload = Path(folder, "jobs.csv")
        rows = [{"id": number, **job} for number, job in jobs.items()]
        pl.DataFrame(rows, infer_schema_length=None).write_csv(workload)
        scenario = Path(folder, "cluster.toml")
        scenario.write_text(tomli_w.dumps(_scenario(workload, window)))
        result = peergrid.run(peergrid.load(scenario), engine="inline")
    records = list(_records(jobs, result.allocations, start))
    associations = list(_associations())
    return {
        "name": NAME,
        "start": start,
        "jobs": records,
        "config": CONFIG,
        "nodes": "\n".join(map(_node, sorted(NODES))),
        "partitions": _partition("compute", "YES") + "\n" + _partition("accel", "NO"),
        "qos": [
            {"Name": name, "UsageFactor": "1.000000", "PreemptMode": "cluster", **keys}
            for name, keys in {
                "normal": {"Priority": 0, "MaxTRESPerUser": "cpu=128"},
                "express": {"Priority": 100, "MaxJobsPerUser": 1, "MaxWall": "02:00:00"},
            }.items()
        ],
        # The database also holds another cluster.
        "assoc": [*associations, {**associations[-1], "Cluster": "osprey", "MaxJobs": 1}],
        "event": [
            {"NodeName": f"wren{n:02}", "State": "DOWN", "User": "rosalind(1007)"}
            | {"Reason": "bad DIMM | ask rosalind\nticket 4711", **dated(at, length)}
            for _, numbers, at, length in OUTAGES
            for n in numbers
        ],
        "reservation": [
            {"Name": name, "ID": number, "NodeNames": nodes, **dated(at, length)}
            | {"TRES": "cpu=576", "Flags": "MAINT,SPEC_NODES,ALL_NODES", "Associations": "2"}
            | (
                {"TRES": "cpu=128", "Flags": "SPEC_NODES", "Associations": "3"}
                if number > 1
                else {}
            )
            for number, (name, (nodes, at, length)) in enumerate(RESERVATIONS.items(), 1)
        ],
        "shares": list(_shares(associations, records)),
    }


def install(folder, cluster, **changes):
    """Writes the commands into `folder`, and returns the environment's variables that find them."""
    behaviour = {
        "user": "annika",
        "admin_level": "None",
        "private": [],  # These are the words of PrivateData.
        "refuses": [],  # A command line with any of these texts is refused.
        "lacks": [],  # This version of Slurm does not have these fields.
        "widest_query": 10**10,
        "too_wide": "slurmdbd: Too wide of a date range in query",
        "fails_after": 10**10,  # The database goes down when it is asked for later jobs.
    }
    state = behaviour | cluster | changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cluster.json").write_text(json.dumps(state))
    script = Path(__file__).with_name("commands.py")
    call = shlex.join([sys.executable, "-IS", str(script), str(folder.absolute())])
    bodies = {
        name: f'exec {call} {name} "$@"' for name in ("sacct", "sacctmgr", "scontrol", "sshare")
    }
    for name, body in (bodies | {"id": f"echo {state['user']}"}).items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder.absolute()}{os.pathsep}{os.environ['PATH']}"}


def _draw_jobs(days, course, draw):
    jobs, submit = [], 0
    while submit < days * DAY:
        user = draw.choices(list(USERS), [1, 1, 2, 1, 1, 5, 2, 1])[0]
        kind = draw.choices(["normal", "express", "gpu"], [6, 2, 2])[0]
        cpus = draw.choice([8, 16, 32, 32, 64, 128] if kind == "normal" else [8, 16])
        gpus = draw.choice([1, 2, 4]) if kind == "gpu" else 0
        hours = draw.choice([1, 2] if kind == "express" else [2, 4, 8, 12])
        for _ in range(draw.choice([1, 1, 1, 2, 8]) if kind == "normal" else draw.choice([1, 2])):
            job = {"submit": submit, "runtime": int(hours * HOUR * draw.uniform(0.2, 0.95))}
            job |= {
                "estimate": hours * HOUR,
                "cpus": cpus,
                "nodes": max(cpus // 32, 1),
                "gpus": gpus,
            }
            job |= {"user": user, "vo": USERS[user], "partition": "accel" if gpus else "compute"}
            jobs.append(job | {"qos": kind.replace("gpu", "normal"), "queue": None})
        submit += 1 + int(draw.expovariate(1 / (0.85 * HOUR)))
    for number in range(6):
        job = {"submit": course["at"] + 600 * number, "runtime": 1500, "estimate": HOUR, "cpus": 16}
        job |= {"nodes": 1, "gpus": 0, "user": "fatima", "vo": "humanities", "partition": "compute"}
        jobs.append(job | {"qos": "normal", "queue": "bootcamp"})
    jobs.sort(key=lambda job: job["submit"])
    return {str(number): job for number, job in enumerate(jobs, 1001)}


def _scenario(workload, window):
    accounts = [{"name": a, "parent": up, "shares": n} for a, (up, n, _) in ACCOUNTS.items()]
    accounts[2]["max_running_cpus"] = 192
    scheduler = {
        "preset": "slurm",
        "allocate": "cpus",
        "order": "priority",
        "fairshare": "tree",
        "half_life": "7d",
        "max_age": "7d",
        "window": "1d",
        "backfill_interval": 30,
        "gpu_weight": 0,
        "weights": {"age": 1000 / 168, "fairshare": 10000, "qos": 5000, "size": 0},
        "accounts": accounts,
        "users": [{"name": user, "account": account} for user, account in USERS.items()],
        "qos": [
            {"name": "normal", "max_running_cpus_per_user": 128},
            {"name": "express", "priority": 100, "max_running_per_user": 1, "max_time": "2h"},
        ],
        "reservations": [
            {"name": name, "node_names": nodes, **window(at, length)}
            for name, (nodes, at, length) in RESERVATIONS.items()
        ],
    }
    site = {
        "name": NAME,
        "workload": str(workload),
        "node_types": [
            {"name": "hawk", "count": 2, "cpus": 32, "gpus": 4, "gpu_type": "a100"},
            {"name": "wren", "count": 16, "names": "wren[01-16]", "cpus": 32},
        ],
        "partitions": [
            {"name": "compute", "node_types": ["wren"], "max_time": "1d", "default": True},
            {"name": "accel", "node_types": ["hawk"], "max_time": "1d"},
        ],
        "scheduler": scheduler,
    }
    faults = [
        {"kind": "nodes", "site": NAME, "node_names": nodes, **window(at, length)}
        for nodes, _, at, length in OUTAGES
    ]
    return {"site": [site], "grid": {"policy": "local"}, "fault": faults}


def _records(jobs, allocations, start):
    """Yields a record for each run. Slurm gives a requeued job a new time of submission."""
    requeued = {}
    for stay in allocations.sort("start").iter_rows(named=True):
        number, job = str(stay["job"]), jobs[str(stay["job"])]
        began, ended = start + round(stay["start"]), start + round(stay["end"])
        submit = requeued.get(number, start + job["submit"])
        requeued[number] = ended
        gpus = f"gres/gpu={job['gpus']}," if job["gpus"] else ""
        resources = f"billing={job['cpus']},cpu={job['cpus']},{gpus}node={job['nodes']}"
        yield {
            "JobID": number,
            "JobName": f"{job['user']}'s run | part\n2",
            "Cluster": NAME,
            "User": job["user"],
            "Account": job["vo"],
            "Partition": job["partition"],
            "QOS": job["qos"],
            "Reservation": job["queue"] or "",
            "Submit": submit,
            "Eligible": submit,
            "Start": began,
            "End": ended,
            "Elapsed": _clock(ended - began),
            "Suspended": _clock(0),
            "Timelimit": _clock(job["estimate"]),
            "NNodes": job["nodes"],
            "NCPUS": job["cpus"],
            "ReqTRES": resources,
            "AllocTRES": resources.replace("gres/gpu=", f"gres/gpu:a100={job['gpus']},gres/gpu="),
            "NodeList": fold(stay["node_list"].split(",")),
            "State": "NODE_FAIL" if stay["outcome"] == "lost" else "COMPLETED",
            "Reason": "None",
            "Constraints": "icelake|milan" if int(number) % 10 == 0 else "",
        }


def _associations():
    rows = [{"Account": "root", "User": "", "Fairshare": 1}]
    rows.append({"Account": "root", "User": "root", "Fairshare": 1})
    for account, (parent, shares, users) in ACCOUNTS.items():
        limit = {"GrpTRES": "cpu=192"} if account == "genomics" else {}
        rows.append(
            {"Account": account, "User": "", "ParentName": parent, "Fairshare": shares} | limit
        )
        rows += [{"Account": account, "User": user, "Fairshare": 1} for user in users]
    for number, row in enumerate(rows, 1):
        yield {"Cluster": NAME, "ID": number, "QOS": "express,normal", **row}


def _shares(associations, records):
    use = Counter()
    for job in records:
        for name in {job["User"], job["Account"], ACCOUNTS[job["Account"]][0], "root"}:
            age = records[-1]["End"] - job["End"]
            use[name] += job["NCPUS"] * (job["End"] - job["Start"]) * 0.5 ** (age / (7 * DAY))
    depths = {"root": 0, "humanities": 1, "sciences": 1, "genomics": 2, "plasma": 2}
    for row in associations:
        account, user = row["Account"], row["User"]
        yield {
            "Account": " " * (depths[account] + bool(user)) + account,
            "User": user,
            "RawShares": row["Fairshare"] if user or account != "root" else "",
            "RawUsage": 0 if user == "root" else round(use[user or account]),
        }


def _clock(seconds):
    days = f"{seconds // DAY}-" if seconds >= DAY else ""
    return days + time.strftime("%H:%M:%S", time.gmtime(seconds))


def _node(name):
    partition, cpus, gpus, feature = NODES[name]
    return f"""NodeName={name} Arch=x86_64 CoresPerSocket={cpus // 2}
   CPUAlloc=0 CPUEfctv={cpus} CPUTot={cpus} CPULoad=0.01
   AvailableFeatures={feature}
   ActiveFeatures={feature}
   Gres={f"gpu:a100:{gpus}(S:0-1)" if gpus else "(null)"}
   NodeAddr={name}.uni.example NodeHostName={name} Version=23.11.4
   OS=Linux 5.14.0-{NAME} #1 SMP PREEMPT_DYNAMIC
   RealMemory=256000 AllocMem=0 FreeMem=250000 Sockets=2 Boards=1
   State=IDLE ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Partitions={partition}
   CfgTRES=cpu={cpus},mem=250G,billing={cpus}{f",gres/gpu={gpus}" if gpus else ""}
   AllocTRES=
   Comment=bought by rosalind, State=GENOMICS
"""


def _partition(name, default):
    nodes = [node for node in NODES if NODES[node][0] == name]
    return f"""PartitionName={name}
   AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL
   AllocNodes=gatehouse Default={default} QoS=N/A
   DefaultTime=NONE DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO
   MaxNodes=UNLIMITED MaxTime=1-00:00:00 MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED
   Nodes={fold(nodes)}
   PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO
   OverTimeLimit=NONE PreemptMode=OFF
   State=UP TotalCPUs={32 * len(nodes)} TotalNodes={len(nodes)} SelectTypeParameters=NONE
   JobDefaults=(null)
   DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED
"""


CONFIG = {
    "AccountingStorageEnforce": "associations,limits,qos",
    "AccountingStorageHost": "ledger.uni.example",
    "AccountingStorageTRES": "cpu,mem,energy,node,billing,gres/gpu,gres/gpu:a100",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "ClusterName": NAME,
    "DefMemPerNode": "UNLIMITED",
    "FairShareDampeningFactor": "1",
    "MailDomain": "uni.example",
    "PreemptMode": "OFF",
    "PreemptType": "(null)",
    "PriorityDecayHalfLife": "7-00:00:00",
    "PriorityFavorSmall": "No",
    "PriorityFlags": "",
    "PriorityMaxAge": "7-00:00:00",
    "PriorityType": "priority/multifactor",
    "PriorityWeightAge": "1000",
    "PriorityWeightAssoc": "0",
    "PriorityWeightFairShare": "10000",
    "PriorityWeightJobSize": "0",
    "PriorityWeightPartition": "0",
    "PriorityWeightQOS": "5000",
    "PriorityWeightTRES": "(null)",
    "Prolog": f"/home/rosalind/{NAME}/prolog.sh",
    "SchedulerParameters": "bf_interval=30,bf_window=1440",
    "SchedulerType": "sched/backfill",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CORE",
    "SLURM_VERSION": "23.11.4",
    "SlurmctldHost[0]": "warden(192.0.2.7)",
    "SlurmUser": "slurm(450)",
}

if __name__ == "__main__":
    print(f"export PATH={shlex.quote(install(Path(sys.argv[1]), simulate())['PATH'])}")
