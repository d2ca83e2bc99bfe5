"""Stands in for sacct, sacctmgr, scontrol and sshare, as their manuals describe them.

It is run as `commands.py FOLDER COMMAND ARGUMENT...`, and answers from FOLDER/cluster.json, which
`cluster.py` writes. It refuses any option or field that it does not know, and notes each call in
FOLDER/calls. It imports little, so that it starts quickly.
"""

import json
import os
import sys
import time

TIMES = {"Submit", "Eligible", "Start", "End"}
LIMITS = (
    "GrpJobs GrpTRES GrpSubmitJobs GrpWall GrpTRESMins GrpTRESRunMins MaxTRESPerJob MaxTRESPerNode "
    "MaxTRESMinsPerJob MaxWall Priority"
)
FIELDS = {
    "jobs": "JobID JobName Cluster User Group Account Partition QOS Reservation Submit Eligible "
    "Start End Elapsed Suspended Timelimit NNodes NCPUS ReqMem ReqTRES AllocTRES NodeList State "
    "Reason Constraints ReqGRES",
    "qos": f"Name UsageFactor Flags Preempt PreemptMode {LIMITS} MaxJobsPerUser MaxTRESPerUser "
    "MaxSubmitJobsPerUser MaxJobsPerAccount MaxTRESPerAccount MaxSubmitJobsPerAccount",
    "assoc": f"Cluster Account User Partition ID ParentName Fairshare {LIMITS} MaxJobs "
    "MaxSubmitJobs QOS DefaultQOS",
    "event": "Cluster NodeName Start End State Reason User",
    "reservation": "Cluster Name ID Start End NodeNames TRES Flags Associations",
    "shares": "Account User RawShares NormShares RawUsage EffectvUsage FairShare",
}
# sacctmgr heads these columns with other words than it takes for them.
HEADINGS = {
    "GrpSubmitJobs": "GrpSubmit",
    "MaxTRESPerJob": "MaxTRES",
    "MaxTRESMinsPerJob": "MaxTRESMins",
    "MaxJobsPerUser": "MaxJobsPU",
    "MaxTRESPerUser": "MaxTRESPU",
    "MaxSubmitJobsPerUser": "MaxSubmitPU",
    "MaxJobsPerAccount": "MaxJobsPA",
    "MaxTRESPerAccount": "MaxTRESPA",
    "MaxSubmitJobsPerAccount": "MaxSubmitPA",
    "MaxSubmitJobs": "MaxSubmit",
    "ParentName": "Par Name",
    "Fairshare": "Share",
    "DefaultQOS": "Def QOS",
    "Start": "TimeStart",
    "End": "TimeEnd",
    "NodeNames": "NodeName",
    "Associations": "Assocs",
}


def read_options(arguments, known):
    options = dict(argument.partition("=")[::2] for argument in arguments)
    if unknown := set(options) - set(known.split()):
        sys.exit(f"unrecognized option '{unknown.pop()}'")
    return options


def read_time(text):
    return time.mktime((*map(int, text.replace("T", "-").replace(":", "-").split("-")), 0, 0, -1))


def show_time(seconds):
    form = os.environ.get("SLURM_TIME_FORMAT", "%Y-%m-%dT%H:%M:%S")
    return time.strftime(form, time.localtime(seconds)) if seconds else "Unknown"


def hides(cluster, word):
    return word in cluster["private"] and cluster["admin_level"] == "None"


def print_table(cluster, kind, rows, listed, complaint, delimiter="|", headings=None):
    fields = listed.split(",")
    for field in fields:
        if field not in FIELDS[kind].split() or field in cluster["lacks"]:
            sys.exit(complaint.format(field))
    lines = [[(headings or {}).get(field, field) for field in fields]]
    lines += [[show_time(r[f]) if f in TIMES else str(r.get(f, "")) for f in fields] for r in rows]
    print("\n".join(map(delimiter.join, lines)))


def sacct(cluster, arguments):
    if arguments == ["--version"]:
        return print(f"slurm {cluster['config']['SLURM_VERSION']}")
    known = "--allusers --allocations --duplicates --noconvert --parsable2 --delimiter --clusters"
    options = read_options(arguments, f"{known} --local --starttime --endtime --format")
    start, end = read_time(options["--starttime"]), read_time(options["--endtime"])
    if end - start > cluster["widest_query"]:
        sys.exit(f"sacct: error: {cluster['too_wide']}")
    if end > cluster["fails_after"]:
        sys.exit("sacct: error: Problem talking to the database: Connection refused")
    if "ReqGRES" in options["--format"] and cluster["config"]["SLURM_VERSION"] >= "20.11":
        sys.exit("sacct: fatal: ReqGRES has been removed, please use ReqTRES")
    is_own_only = "--allusers" not in options or hides(cluster, "jobs")
    rows = [
        job
        for job in cluster["jobs"]
        if job["Eligible"] < end and (job["End"] or end) >= start
        if job["Cluster"] == options.get("--clusters", cluster["name"])
        if not is_own_only or job["User"] == cluster["user"]
    ]
    if "--duplicates" not in options:
        rows = {job["JobID"]: job for job in rows}.values()
    complaint = 'sacct: error: Invalid field requested: "{}"'
    delimiter = options.get("--delimiter", "|")
    return print_table(cluster, "jobs", rows, options["--format"], complaint, delimiter)


def sacctmgr(cluster, arguments):
    verb, kind, *conditions = (
        word for word in arguments if word not in ("--readonly", "--parsable2")
    )
    assert verb == "show"
    if kind == "config":  # This gives slurm.conf's settings, and then the database's own.
        private = ",".join(cluster["private"]) or "none"
        return print(f"PrivateData = none\n\nSlurmDBD configuration:\nPrivateData = {private}")
    if kind == "user":
        return print(f"Admin\n{cluster['admin_level']}")
    options = read_options(conditions, "Clusters Start End format")
    if hides(cluster, f"{kind}s"):
        sys.exit(" Error with request: Access/permission denied")
    rows = cluster[kind]
    if "Clusters" in options:
        rows = [row for row in rows if row["Cluster"] == options["Clusters"]]
    if kind in ("event", "reservation"):
        start, end = read_time(options["Start"]), read_time(options["End"])
        rows = [row for row in rows if row["Start"] < end and (row["End"] or end) >= start]
    return print_table(cluster, kind, rows, options["format"], "Unknown field '{}'", "|", HEADINGS)


def scontrol(cluster, arguments):
    verb, kind = (word for word in arguments if word not in ("--all", "--local"))
    assert verb == "show"
    if kind != "config":
        return print(cluster[kind])
    print(f"Configuration data as of {show_time(time.time())}")
    settings = cluster["config"] | {"PrivateData": ",".join(cluster["private"]) or "none"}
    print("\n".join(f"{name:<23} = {value}" for name, value in sorted(settings.items())))
    return print(f"\nSlurmctld(primary) at {cluster['config']['SlurmctldHost[0]']} is UP")


def sshare(cluster, arguments):
    options = read_options(arguments, "--all --parsable2 --clusters --format")
    rows = cluster["shares"]
    if hides(cluster, "usage"):
        rows = [row for row in rows if row["User"] in ("", cluster["user"])]
    complaint = 'sshare: error: Invalid field requested: "{}"'
    print_table(cluster, "shares", rows, options["--format"], complaint)


def main(folder, command, *arguments):
    line = " ".join([command, *arguments])
    with open(f"{folder}/calls", "a") as calls:  # noqa: PTH123
        calls.write(line + "\n")
    with open(f"{folder}/cluster.json") as file:  # noqa: PTH123
        cluster = json.load(file)
    if any(words in line for words in cluster["refuses"]):
        sys.exit(f"{command}: error: Access/permission denied for {cluster['user']}")
    commands = {"sacct": sacct, "sacctmgr": sacctmgr, "scontrol": scontrol, "sshare": sshare}
    commands[command](cluster, list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
