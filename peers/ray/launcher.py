"""The only place that starts or joins Ray.

Ray's defaults contact outside addresses, and listen on every interface. A *private* Ray, which is
started here when the user names no cluster, stays on loopback, demands a token, and makes no
outside request.

Ray is slow to import, so it is imported only inside the functions that need it.
"""

import logging
import os
import secrets
import signal
import site
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from peergrid.peers.outcome import EngineError

# There is one token for the whole process, because Ray reads its token only once.
_TOKEN = secrets.token_hex(32)
_OBJECT_STORE_BYTES = 500_000_000


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Uses the Ray that is running in this process, or joins `address`, or starts a private one."""
    with ExitStack() as stack:
        if needs_private_ray(address):
            _start_private(stack)
        elif not _is_running():
            _join(address or os.environ["RAY_ADDRESS"], stack)
        yield


def needs_private_ray(address: str | None) -> bool:
    return not _is_running() and (address or os.environ.get("RAY_ADDRESS") or "local") == "local"


@contextmanager
def private_home() -> Iterator[Path]:
    # This is not under TMPDIR, whose length could push Ray's socket paths past the system's limit.
    with TemporaryDirectory(prefix="peergrid-", dir="/tmp", ignore_cleanup_errors=True) as home:
        yield Path(home)


@contextmanager
def isolated(home: Path) -> Iterator[None]:
    """Ray processes that are started in here stay on loopback, and make no outside request."""
    # Without this file, Ray asks cloud metadata services where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    settings = {
        "HOME": str(home),
        "TMPDIR": str(home),
        "RAY_TMPDIR": str(home),
        # Without this, the new HOME would hide the packages that `pip install --user` installed.
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This means loopback only, on Linux too.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_worker_niceness": "0",  # Actors wait for each other, so none may be starved.
        # Ray must free objects at once, or the pieces of a large file pile up in its store.
        "RAY_free_objects_period_milliseconds": "0",
        "no_proxy": "*",
        "no_grpc_proxy": "127.0.0.1,localhost",
    }
    # `gettempdir` caches its first answer. Calling it before TMPDIR changes lets this process keep
    # its own temporary folder.
    gettempdir()
    with _environment(settings):
        from ray._private import ray_constants

        # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER only when it is imported. The user's own code
        # may have imported Ray already, so the constant is set directly too.
        was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            yield
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = was_enabled


def start_lasting(home: Path) -> list[int]:
    """Starts a private Ray that outlives this process, and joins it.

    Returns the process ids of its raylet and its GCS server.
    """
    with isolated(home):
        import ray
        from ray.cluster_utils import Cluster

        head = {
            "num_cpus": 1,
            "object_store_memory": _OBJECT_STORE_BYTES,
            "temp_dir": str(home / "ray"),
            "include_dashboard": False,
            "include_log_monitor": False,
            "no_monitor": True,
        }
        cluster: Any = Cluster(initialize_head=True, shutdown_at_exit=False, head_node_args=head)
        ray.init(address=cluster.address, log_to_driver=False, logging_level=logging.ERROR)
        processes = cluster.head_node.all_processes
        return [processes[kind][0].process.pid for kind in ("raylet", "gcs_server")]


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _start_private(stack: ExitStack) -> None:
    home = stack.enter_context(private_home())
    with _interrupts_deferred(), isolated(home):
        import ray

        _mute_worker_reports(stack)
        _leave_out_unused_processes(stack)
        stack.callback(_shut_down)
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=str(home),
        )


def _join(address: str, stack: ExitStack) -> None:
    # A Ray client is outside the cluster, so its channels could not reach the actors.
    if address.startswith("ray://"):
        raise EngineError(
            f"{address}: Ray Client is not supported: run peergrid on one of the cluster's nodes, "
            "or through ray job submit"
        )
    import ray

    _mute_worker_reports(stack)
    stack.callback(_shut_down)
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise EngineError(f"cannot join the Ray cluster at {address}: {error}") from error


def _mute_worker_reports(stack: ExitStack) -> None:
    """Stops Ray from printing a paragraph for each actor that dies. The engines count deaths."""
    from ray._private import worker

    stack.callback(setattr, worker, "_worker_logs_enabled", worker._worker_logs_enabled)
    worker._worker_logs_enabled = False


def _leave_out_unused_processes(stack: ExitStack) -> None:
    """Keeps Ray from starting its API server, its log monitor and its autoscaler's monitor.

    `ray.init` has no switch for these processes, and each takes half a second and 50 MB to start.
    """
    from ray._private.node import Node

    for start in ("start_api_server", "start_log_monitor", "start_monitor"):
        stack.callback(setattr, Node, start, getattr(Node, start))
        setattr(Node, start, lambda *_, **__: None)


def _shut_down() -> None:
    import ray

    with _interrupts_deferred():
        ray.shutdown()


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Puts off Ctrl-C until the block ends.

    An interrupt half-way through starting or stopping Ray would leave Ray's processes behind.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard = []
    handler = signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard and handler is signal.default_int_handler:
            raise KeyboardInterrupt
