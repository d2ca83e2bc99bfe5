from peergrid.peers.critical_path import CriticalPath


def test_a_stage_lasts_as_long_as_its_slowest_actor_or_its_share_of_the_cores():
    path, later = CriticalPath(), CriticalPath()
    path.add([1] * 32)
    path.add([5, 1], overhead=1)
    later.add([2])
    path.extend(later)
    assert path.as_json() == {
        "work_seconds": 40,
        "seconds": {"1": 42, "2": 24, "4": 16, "16": 10, "64": 9},
        "speedup": {"1": 0.95, "2": 1.67, "4": 2.5, "16": 4, "64": 4.44},
    }
    path.add_beside(64)
    assert path.seconds == [106, 56, 32, 14, 10]
