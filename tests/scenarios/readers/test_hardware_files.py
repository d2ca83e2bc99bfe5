import pytest

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.hardware.formats import read_hardware
from peergrid.scenarios.readers.host_names import expand
from tests.helpers import shared

MIB = 2**20
DAY = 86400
CONF = """\
ClusterName=lab
SelectType=select/cons_tres
NodeName=c[1-3] CPUs=32 RealMemory=128000 Features=ib,avx2
NodeName=g1 CPUs=16 RealMemory=256000 Gres=gpu:A100:4 Weight=10
PartitionName=batch Nodes=c[1-3] Default=YES MaxTime=2-00:00:00 MaxNodes=2
PartitionName=gpu Nodes=c3,g1 PriorityTier=5 OverSubscribe=EXCLUSIVE
"""
NODES = (
    "".join(
        f"""\
NodeName=c{number} Arch=x86_64 CoresPerSocket=8
   CPUAlloc=4 CPUEfctv=32 CPUTot=34 CPULoad=3.90
   AvailableFeatures=ib,avx2
   ActiveFeatures=ib
   Gres=(null)
   OS=Linux 5.14.0 #1 SMP PREEMPT_DYNAMIC
   RealMemory=130000 AllocMem=0 FreeMem=90000 Sockets=2 Boards=1
   CoreSpecCount=1 CPUSpecList=32-33 MemSpecLimit=2000
   State=MIXED ThreadsPerCore=2 TmpDisk=0 Weight=1 Owner=N/A
   Partitions={partitions}
   CfgTRES=cpu=32,mem=130000M,billing=32

"""
        for number, partitions in ((1, "batch"), (2, "batch"), (3, "batch,gpu"))
    )
    + """\
NodeName=g1 CoresPerSocket=8
   CPUAlloc=0 CPUErr=0 CPUTot=16 CPULoad=N/A Features=(null)
   Gres=gpu:a100:4(S:0,1)
   RealMemory=256000 AllocMem=0 Sockets=2 Boards=1
   State=IDLE+DRAIN ThreadsPerCore=1 TmpDisk=0 Weight=10
   Partitions=gpu
   Reason=check MemSpecLimit=9000 first [root@2025-01-01T00:00:00]
"""
)
PARTITIONS = """\
PartitionName=batch
   AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL
   AllocNodes=ALL Default=YES QoS=N/A
   DefaultTime=NONE DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO
   MaxNodes=2 MaxTime=2-00:00:00 MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED
   Nodes=c[1-3]
   PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO
   OverTimeLimit=NONE PreemptMode=OFF
   State=UP TotalCPUs=102 TotalNodes=3 SelectTypeParameters=NONE
   JobDefaults=(null)
   DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED

PartitionName=gpu
   AllocNodes=ALL Default=NO
   MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=1
   Nodes=c3,g1
   Priority=5 RootOnly=NO Shared=EXCLUSIVE PreemptMode=OFF
   State=UP TotalCPUs=50 TotalNodes=2
"""
SINFO_ALL = (
    "AVAIL|ACTIVE_FEATURES|CPUS|FREE_MEM|AVAIL_FEATURES|OVERSUBSCRIBE|TIMELIMIT|MEMORY|HOSTNAMES|"
    "PRIO_TIER|JOB_SIZE|STATE|WEIGHT|S:C:T|NODES |REASON |GRES |NODELIST |PARTITION |PARTITION \n"
    + "".join(
        f"up|ib|32|9|ib,avx2|NO|2-00:00:00|128000|host{n}|1|1-2|mix|1|2:8:2|1 |none |(null) |"
        f"c{n} |batch* |batch \n"
        for n in (1, 2, 3)
    )
    + "up|ib|32|9|ib,avx2|EXCLUSIVE|infinite|128000|host3|5|1-infinite|mix|1|2:8:2|1 |none |"
    "(null) |c3 |gpu |gpu \n"
    "up|(null)|16|9|(null)|EXCLUSIVE|infinite|256000|host4|5|1-infinite|drain|10|2:8:1|1 |"
    "fan | disk |gpu:a100:4(S:0-1) |g1 |gpu |gpu \n"
)
PBS_PRO = """\
c1
     Mom = c1.lab
     ntype = PBS
     state = free
     pcpus = 64
     resources_available.bigmem = True
     resources_available.host = c1
     resources_available.mem = 131072000kb
     resources_available.ncpus = 32
     resources_assigned.ncpus = 8

g1
     ntype = PBS
     state = state-unknown,down
     resources_available.host = g1
     resources_available.mem = 0b
     resources_available.ncpus = 0
     queue = gpuq

""" + "".join(
    f"""\
g1[{socket}]
     ntype = PBS
     resources_available.gpu_model = V100
     resources_available.host = g1
     resources_available.mem = 64gb
     resources_available.ncpus = 8
     resources_available.ngpus = 2

"""
    for socket in (0, 1)
)
TORQUE = """\
n1.lab
     state = job-exclusive
     np = 12
     properties = ib,fast
     ntype = cluster
     status = opsys=linux,uname=Linux n1 #1 SMP,totmem=9000kb,physmem=49152000kb,ncpus=24,jobs=
     gpus = 1
     gpu_status = gpu[0]=gpu_id=0000:4B:00.0;gpu_product_name=Tesla K80;gpu_mode=Default

n2.lab
     state = down,offline
     np = 12
     ntype = cluster
"""


@pytest.fixture
def read(tmp_path):
    def read(*texts, **beside):
        for name, text in beside.items():
            path = tmp_path / (name.replace("__", "/") + ".conf")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        paths = [tmp_path / f"file{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return read_hardware(paths)

    return read


def by_host(hardware, key):
    return {host: getattr(t, key) for t in hardware.node_types for host in expand(t.names)}


def by_partition(hardware, key):
    return {partition.name: getattr(partition, key) for partition in hardware.partitions}


def members(hardware):
    names = {t.name: t.names for t in hardware.node_types}
    return {p.name: ",".join(names[name] for name in p.node_types) for p in hardware.partitions}


def said(hardware):
    return "\n".join(hardware.notices)


def one_liner(text):
    return "\n".join(" ".join(block.split()) for block in text.split("\n\n"))


@pytest.mark.parametrize(
    "texts",
    [
        [CONF],
        ["\ufeff" + CONF.replace("\n", " \r\n")],
        [NODES, PARTITIONS],
        [PARTITIONS, NODES],
        ["$ scontrol show nodes\n" + NODES + "\n" + PARTITIONS],
        [one_liner(NODES), one_liner(PARTITIONS)],
        [SINFO_ALL],
        [CONF, NODES, PARTITIONS],
    ],
    ids=["conf", "windows", "scontrol", "reversed", "joined", "oneliner", "sinfo", "all"],
)
def test_each_of_slurms_forms_gives_the_same_cluster(read, texts):
    hardware = read(*texts)
    assert [
        (t.names, t.count, t.cpus, t.memory / MIB, t.gpus, t.gpu_type, t.features, t.weight)
        for t in hardware.node_types
    ] == [
        ("c[1-2]", 2, 32, 128000, 0, None, ["avx2", "ib"], 1),
        ("c3", 1, 32, 128000, 0, None, ["avx2", "ib"], 1),
        ("g1", 1, 16, 256000, 4, "a100", [], 10),
    ]
    assert members(hardware) == {"batch": "c[1-2],c3", "gpu": "c3,g1"}
    assert [
        (p.default, p.exclusive, p.max_time, p.min_nodes, p.max_nodes, p.tier)
        for p in hardware.partitions
    ] == [(True, False, 2 * DAY, None, 2, 1), (False, True, None, None, None, 5)]
    assert "ignored" not in said(hardware)


def test_the_syntax_of_slurm_conf(read):
    hardware = read(
        "# NodeName=old CPUTot=1\n"
        "nodename=DEFAULT cpus=4 realmemory=1000  # small\n"
        "NODENAME=DEFAULT Feature=a\n"
        'NodeName=n[08-10] \\ # more below\n  Features="b,c" Reason="two words \\# 1"\n'
        "NodeName = m1 Procs = 8\n"
        "NodeName=n08 CPUs=99\n"
        "PartitionName=DEFAULT MaxTime=90:30 Nodes=ALL\n"
        "PartitionName=all\n"
        "PartitionName=none Nodes= Default=NO\n"
    )
    assert by_host(hardware, "cpus") == {"m1": 8, "n08": 4, "n09": 4, "n10": 4}
    assert [t.features for t in hardware.node_types] == [["a"], ["b", "c"]]
    assert by_partition(hardware, "max_time") == {"all": 91 * 60}
    assert "partitions with no nodes: none" in said(hardware)


@pytest.mark.parametrize(
    ("keys", "cpus"),
    [
        ("", 1),
        ("Sockets=2 CoresPerSocket=8 ThreadsPerCore=2", 32),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=4", 16),
        ("CPUs=16 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2", 16),
        ("Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 CoreSpecCount=2", 28),
        ("CPUs=16 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 CoreSpecCount=2", 14),
        ("Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 CpuSpecList=0-2", 28),
    ],
)
def test_the_cpus_that_jobs_can_have(read, keys, cpus):
    assert read(f"NodeName=n {keys}").node_types[0].cpus == cpus


@pytest.mark.parametrize(
    ("settings", "is_counted"),
    [
        ("SelectType=select/cons_tres", True),
        ("SelectType=select/cons_res\nSelectTypeParameters=CR_CPU_Memory", True),
        ("SelectType=select/cons_tres\nSelectTypeParameters=CR_Core,CR_LLN", False),
        ("SelectType=select/linear", False),
        ("SelectType=select/linear\nSelectTypeParameters=CR_Memory", True),
    ],
)
def test_memory_counts_only_if_it_is_consumable(read, settings, is_counted):
    hardware = read(f"{settings}\nNodeName=n RealMemory=1000 MemSpecLimit=100")
    assert hardware.node_types[0].memory == (900 * MIB if is_counted else None)


def test_a_node_with_no_stated_memory_has_no_limit(read):
    hardware = read("NodeName=a\nNodeName=b RealMemory=1")
    assert by_host(hardware, "memory") == {"a": None, "b": None}
    assert "no memory is stated for 2 nodes" in said(hardware)


@pytest.mark.parametrize(
    ("gres", "gpus", "gpu_type"),
    [
        ("gpu", 1, None),
        ("gpu:2", 2, None),
        ("gpu:k80", 1, "k80"),
        ("gpu:2080:4,mps:400,disk:no_consume:4G", 4, "2080"),
        ("gpu:v100:2,gpu:A100:1", {"v100": 2, "a100": 1}, None),
    ],
)
def test_gpus(read, gres, gpus, gpu_type):
    hardware = read(f"NodeName=n Gres={gres}")
    assert (hardware.node_types[0].gpus, hardware.node_types[0].gpu_type) == (gpus, gpu_type)
    assert ("partitions: Gres=disk" in said(hardware)) == (gpus == 4)


def test_gres_conf_supplies_what_is_left_out(read):
    conf = "NodeName=a Gres=gpu:2\nNodeName=b\nNodeName=c"
    gres = "AutoDetect=off\nNodeName=a,b Name=gpu Type=T4 File=/dev/nvidia[0-3]\nName=gpu"
    hardware = read(gres, conf)
    assert by_host(hardware, "gpus") == {"a": 2, "b": 4, "c": 0}
    assert by_host(hardware, "gpu_type") == {"a": "t4", "b": "t4", "c": None}


def test_includes(read):
    hardware = read(
        "ClusterName=lab\nNodeName=DEFAULT CPUs=2\ninclude %c.conf\nInclude d/*.conf\n"
        "Include /no/such/slurm/moved.conf\nInclude /no/such/e/*.conf\nInclude /no/such/f/*.conf",
        lab="NodeName=a",
        d__1="NodeName=DEFAULT CPUs=4\nInclude inner.conf",
        d__2="NodeName=c",
        inner="NodeName=b",
        moved="NodeName=d",
        e__1="NodeName=e",
        unrelated="NodeName=z",
    )
    assert by_host(hardware, "cpus") == {"a": 2, "b": 4, "c": 4, "d": 4, "e": 4}
    assert "no file matches Include /no/such/f/*.conf" in said(hardware)


def test_an_include_cycle_is_refused(read):
    with pytest.raises(InputError, match=r"b\.conf, line 1: a\.conf comes to include itself"):
        read("Include a.conf", a="Include b.conf", b="Include a.conf")


def test_node_sets_and_nodes_out_of_use(read):
    hardware = read(
        "NodeName=n[1-4]\nNodeName=f1 Features=fat\nNodeName=login\n"
        "NodeName=later State=FUTURE\nNodeName=broken State=down\nDownNodes=n4 Reason=fan\n"
        "NodeSet=big Feature=fat Nodes=n1\n"
        "PartitionName=p Nodes=big,later,broken\nPartitionName=q Nodes=n[2-4],typo"
    )
    assert members(hardware) == {"p": "f1,n1", "q": "n[2-3]"}
    for words in ("3 nodes (broken,later,n4), declared", "(login), in no partition", "(typo)"):
        assert words in said(hardware)


def test_a_listing_keeps_nodes_that_happen_to_be_down(read):
    hardware = read(NODES)
    assert members(hardware) == {"batch": "c[1-2],c3", "gpu": "c3,g1"}
    assert "counted 1 node (g1), though down" in said(hardware)
    assert hardware.scheduler == {}


def test_a_partitions_default_memory_replaces_the_clusters(read):
    hardware = read(
        "DefMemPerCPU=100\nNodeName=n RealMemory=1000\nPartitionName=DEFAULT Nodes=n\n"
        "PartitionName=a DefMemPerNode=0\nPartitionName=b DefMemPerNode=500"
    )
    assert by_partition(hardware, "memory_per_cpu") == {"a": 100 * MIB, "b": None}
    assert by_partition(hardware, "memory_per_node") == {"a": None, "b": 500 * MIB}


@pytest.mark.parametrize(("flags", "low"), [("", 250), ("NO_NORMAL_PART", 1000)])
def test_a_partitions_priority(read, flags, low):
    hardware = read(
        f"PriorityWeightPartition=1000\nPriorityFlags={flags}\nNodeName=n\n"
        "PartitionName=a Nodes=n\nPartitionName=b Nodes=n PriorityJobFactor=4"
    )
    assert by_partition(hardware, "priority") == {"a": low, "b": 4 * low}


NO_WEIGHTS = {"static": 1, "age": 0, "size": 0, "fairshare": 0, "qos": 0, "association": 0}


def test_slurms_defaults(read):
    assert read("PriorityType=priority/multifactor\nNodeName=n").scheduler == {
        **{"preset": "slurm", "allocate": "cpus", "order": "priority", "backfill": "easy"},
        **{"depth": 500, "window": DAY, "max_age": 7 * DAY, "half_life": 7 * DAY},
        **{"fairshare": "tree", "gpu_weight": 0, "preempt": "none", "backfill_interval": 30},
        "weights": NO_WEIGHTS,
        "lookahead": 500,
    }


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ("SelectType=select/linear", {"allocate": "nodes", "order": "fcfs"}),
        ("SchedulerParameters=bf_interval=45", {"backfill_interval": 45}),
        ("SchedulerType=sched/builtin", {"backfill": "none"}),
        ("PriorityType=priority/basic\nPriorityWeightAge=5", {"order": "fcfs"}),
        ("SchedulerParameters=bf_window=60,BF_MAX_JOB_TEST=20", {"window": 3600, "depth": 20}),
        (
            "PriorityWeightAge=4800\nPriorityMaxAge=2-0\nPriorityWeightJobSize=7\n"
            "PriorityFavorSmall=YES\nPriorityWeightFairshare=9\nPriorityFlags=NO_FAIR_TREE\n"
            "PriorityDecayHalfLife=30",
            {"weights": NO_WEIGHTS | {"age": 100, "size": -7, "fairshare": 9}}
            | {"max_age": 2 * DAY, "half_life": 1800, "fairshare": "classic", "order": "priority"},
        ),
        ("PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE", {"preempt": "none"}),
        (
            "PreemptType=preempt/partition_prio\nPreemptMode=GANG,SUSPEND\n"
            "PartitionName=low Nodes=ALL\nPartitionName=high Nodes=ALL PriorityTier=2",
            {"preempt": "suspend"},
        ),
        (
            "PreemptType=preempt/partition_prio\nPreemptMode=SUSPEND,GANG\n"
            "PartitionName=low Nodes=n PriorityTier=0 PreemptMode=requeue",
            {"preempt": "requeue"},
        ),
        ("PreemptType=preempt/qos\nPreemptMode=REQUEUE", {"preempt": "none"}),
        ("SchedulerParameters=bf_interval=-1", {"backfill": "none"}),
        (
            "SchedulerParameters=bf_max_job_test=20,bf_max_job_user=3",
            {"lookahead": 20, "lookahead_per_user": 3},
        ),
        (
            'PartitionName=g Nodes=n QOS=big TRESBillingWeights="CPU=0.5,Mem=0.25G,GRES/gpu=8"',
            {"partition_billing": {"g": {"cpu": 0.5, "memory": 0.25, "gpu": 8}}}
            | {"partition_qos": {"g": "big"}},
        ),
        (
            "PartitionName=g Nodes=n TRESBillingWeights=mem=2,gres/gpu:T4=3,node=1\n"
            "PriorityFlags=MAX_TRES",
            {"partition_billing": {"g": {"memory": 2048, "gpu:t4": 3, "node": 1}}}
            | {"billing_rule": "max"},
        ),
        (
            "PriorityWeightQOS=5\nPriorityWeightAssoc=6\nPriorityWeightTRES=CPU=7,Mem=8,GRES/gpu=9\n"
            "PriorityFlags=DEPTH_OBLIVIOUS,NO_NORMAL_QOS\nFairShareDampeningFactor=5",
            {
                "weights": NO_WEIGHTS
                | {"qos": 5, "association": 6, "resources": {"cpu": 7, "memory": 8, "gpu": 9}},
                **{"fairshare": "depth-oblivious", "unnormalized": ["qos"], "dampening": 5},
            },
        ),
    ],
)
def test_the_schedulers_settings(read, settings, keys):
    scheduler = read(f"{settings}\nNodeName=n Gres=gpu:t4:1\nPartitionName=p Nodes=n").scheduler
    assert {key: scheduler[key] for key in keys} == keys


def test_only_settings_that_bear_on_scheduling_are_said_to_be_ignored(read):
    notices = read(
        "SlurmctldPort=6817\nSlurmdLogFile=x\nPriorityWeightTRES=CPU=1,License/x=2\n"
        "SelectType=select/cons_tres\nTopologyPlugin=topology/none\nPreemptType=preempt/qos\n"
        "SchedulerParameters=bf_window=60,bf_max_job_part=5\n"
        "NodeName=n RealMemory=9 NodeAddr=n-ib CPU=4\n"
        "PartitionName=p Nodes=n AllowGroups=ALL QOS=short OverSubscribe=YES:2 State=DOWN"
    ).notices
    assert [notice.split(": ")[-1] for notice in notices] == [
        "bf_max_job_part, License/x in PriorityWeightTRES, PreemptType=preempt/qos",
        "CPU, a partition's State=DOWN, OverSubscribe=YES:2 (no job is taken to ask to share)",
    ]


def test_sinfo_in_its_long_form(read):
    hardware = read(
        "Mon Jan 06 10:00:00 2025\n"
        "NODELIST NODES PARTITION STATE CPUS  S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON\n"
        "n1           1     main*  idle 8     2:4:1   1000        0      1   ib,avx none\n"
        "n2           1     main* down* 16    2:8:1   2000        0      5   (null) No answer\n"
    )
    assert by_host(hardware, "cpus") == {"n1": 8, "n2": 16}
    assert by_host(hardware, "weight") == {"n1": 1, "n2": 5}
    assert by_partition(hardware, "default") == {"main": True}
    assert "cut the features short" in said(hardware)


def test_sinfo_without_names_or_exact_sizes(read):
    hardware = read("PARTITION NODES CPUS MEMORY GRES\na* 3 8+ 1000+ (null)\nb 2 4 500 gpu:2\n")
    assert [(t.count, t.cpus, t.gpus) for t in hardware.node_types] == [(3, 8, 0), (2, 4, 2)]
    assert "names no nodes" in said(hardware)
    assert "size of the least" in said(hardware)


def test_plain_sinfo_gives_partitions_to_another_files_nodes(read):
    plain = "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\np* up 30:00 2 idle n[1-2]\n"
    hardware = read("NodeName=n[1-2] CPUs=4", plain + "q up infinite 0 n/a\n")
    assert by_host(hardware, "cpus") == {"n1": 4, "n2": 4}
    assert by_partition(hardware, "max_time") == {"p": 1800}
    with pytest.raises(InputError, match="does not say how many CPUs n1 has"):
        read(plain)


def test_pbs_pro(read):
    hardware = read(PBS_PRO)
    assert [
        (t.names, t.cpus, t.memory / MIB, t.gpus, t.gpu_type, t.features)
        for t in hardware.node_types
    ] == [("c1", 32, 128000, 0, None, ["bigmem"]), ("g1", 16, 131072, 4, "v100", [])]
    assert members(hardware) == {"gpuq": "g1", "default": "c1"}


def test_torque(read):
    hardware = read(TORQUE)
    assert [(t.names, t.cpus, t.memory, t.gpu_type, t.features) for t in hardware.node_types] == [
        ("n1.lab", 12, 48000 * MIB, "tesla_k80", ["fast", "ib"]),
        ("n2.lab", 12, None, None, []),
    ]
    assert hardware.partitions == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "describes no nodes"),
        ("id,submit,runtime\n1,0,5", "not a hardware file"),
        ("N\0o\0d\0e\0", "not UTF-8"),
        ("\nNodeName=n CPUs=many", "line 2: CPUs=many should be a whole number"),
        ("NodeName=n CPUs=99999999999", "node n: cpus"),
        ("NodeName=n[1-3 CPUs=1", "bracket"),
        ("NodeName=n[1-9999999999]", "limit"),
        ("NodeName=n CPUs=4 oops", "'oops' is not of the form Key=value"),
        ("NodeName=n Gres=gpu:a100:x", "should be like gpu:4"),
        ("NodeName=n\nPartitionName=p Nodes=n MaxTime=2h", "not one of Slurm's times"),
        ("NodeName=n State=DOWN", "no node can run jobs"),
        ("Include absent.conf", "cannot find absent.conf"),
        ("NODELIST CPUS GRES\nn1 4 gpu:tesla_", "cut short"),
        ("NODELIST CPUS MEMORY\nn1 41000", "2 cells under 3 headings"),
        (TORQUE.replace("49152000kb", "lots"), "not one of PBS's sizes"),
    ],
)
def test_bad_input_is_refused_in_one_line(read, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(text)
    assert "\n" not in str(refusal.value)


def test_a_real_slurm_conf():
    hardware = read_hardware([shared("data/slurm/micro/slurm.conf")])
    assert members(hardware) == {"normal": "b1,g1,m[1-4],n[1-2],n[3-4]", "debug": "n[1-2]"}
    assert (by_host(hardware, "gpus")["g1"], by_host(hardware, "memory")["b1"]) == (2, 512000 * MIB)
    assert hardware.scheduler["weights"]["age"] == 50_000 / 5
