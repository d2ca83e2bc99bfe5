"""The only place that starts or joins Ray.

Ray's defaults contact outside addresses, and listen on every interface. A *private* Ray, which is
started here when the user names no cluster, stays on loopback, demands a token, and makes no
outside request. That takes some of Ray's private names, so nothing is started on a Ray that is not
known to have them.

Ray is slow to import, so it is imported only inside the functions that need it.
"""

import logging
import os
import platform
import re
import secrets
import signal
import site
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from peergrid.peers.outcome import EngineError
from . import PRIVATE_LABEL

# These are the minor versions of Ray that pyproject.toml allows. Before the oldest, the agent on
# each node takes jobs from any local user, without the token.
OLDEST_RAY, NEWEST_RAY = (2, 54), (2, 61)
_UNUSED_STARTS = ("start_api_server", "start_log_monitor", "start_monitor")
_NEEDED_TO_JOIN = (
    "ray._private.worker:_worker_logs_enabled",
    "ray._raylet:AuthenticationTokenLoader.reset_cache",
    "ray._raylet:Config.initialize",
    *(f"ray.experimental.internal_kv:_internal_kv_{v}" for v in ("get", "put", "list", "del")),
    "ray.experimental.internal_kv:_internal_kv_initialized",
)
_NEEDED_TO_START = (
    "ray._private.authentication.authentication_utils:is_token_auth_enabled",
    "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
    "ray.cluster_utils:Cluster",
    *(f"ray._private.node:Node.{start}" for start in _UNUSED_STARTS),
)
# There is one token for the whole process, because Ray's threads may outlast a session.
_TOKEN = secrets.token_hex(32)
_OBJECT_STORE_BYTES = 500_000_000

# When Ray is imported in a notebook, it asks the user to install widgets, which nothing here uses.
logging.getLogger("ray.widgets.util").addFilter(lambda record: record.levelno > logging.INFO)


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Uses the Ray that is running in this process, or joins `address`, or starts a private one.

    Raises EngineError if this Ray will not do, or if a node of the cluster has other software.
    """
    with ExitStack() as stack:
        if needs_private_ray(address):
            _start_private(stack)
        else:
            _require_ray(is_to_start=False)
            if not _is_running():
                _join(address or os.environ["RAY_ADDRESS"], stack)
            from .node_check import check_nodes
            from .placement import living_nodes

            check_nodes(living_nodes())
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
    _require_ray(is_to_start=True)
    from ray._private import ray_constants
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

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
        _read_token_again()
        if not is_token_auth_enabled():
            raise _unfit_ray("does not turn its token on")
        # This process read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it imported Ray.
        was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            yield
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = was_enabled


def start_lasting(home: Path) -> list[int]:
    """Starts a private Ray that outlives this process, and joins it.

    Returns the process ids of its raylet and its GCS server.
    """
    with isolated(home), ExitStack() as stack:
        from ray.cluster_utils import Cluster

        _leave_out_unused_processes(stack)
        head = {
            "num_cpus": 1,
            "labels": {PRIVATE_LABEL: "yes"},
            "object_store_memory": _OBJECT_STORE_BYTES,
            "temp_dir": str(home / "ray"),
            "include_dashboard": False,
        }
        cluster: Any = Cluster(initialize_head=True, shutdown_at_exit=False, head_node_args=head)
        _init(cluster.address)
        processes = cluster.head_node.all_processes
        return [processes[kind][0].process.pid for kind in ("raylet", "gcs_server")]


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _require_ray(is_to_start: bool) -> None:
    """Raises EngineError unless the installed Ray has all that this module needs.

    A Ray that is newer than any known may still join a cluster, which its user has secured.
    """
    import ray

    version = _minor(ray.__version__)
    if version < OLDEST_RAY:
        raise _unfit_ray("is too old")
    if is_to_start and version > NEWEST_RAY:
        raise _unfit_ray("is newer than any that peergrid is known to keep private")
    for name in _NEEDED_TO_JOIN + (_NEEDED_TO_START if is_to_start else ()):
        try:
            resolve_name(name)
        except (ImportError, AttributeError):
            raise _unfit_ray(f"lacks {name.replace(':', '.')}") from None


def _unfit_ray(problem: str) -> EngineError:
    wanted = "ray>={}.{},<{}.{}".format(*OLDEST_RAY, NEWEST_RAY[0], NEWEST_RAY[1] + 1)
    return EngineError(
        f"Ray {sys.modules['ray'].__version__} {problem}, so nothing was started: "
        f"run pip install --force-reinstall '{wanted}'"
    )


def _read_token_again() -> None:
    """Makes Ray forget the token and the settings that it has read from the environment."""
    raylet: Any = sys.modules["ray._raylet"]
    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()


def _return_to_users_token() -> None:
    """Lets the user's own `ray.init` work after a private Ray has run in the same process."""
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

    sys.modules["ray._raylet"].Config.initialize("")
    has_token = any(map(os.environ.get, ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")))
    has_token |= os.access(os.path.expanduser("~/.ray/auth_token"), os.R_OK)  # noqa: PTH111
    # A thread of Ray's that is still ending aborts the process if it needs a token and finds none.
    if has_token or not is_token_auth_enabled():
        _read_token_again()


def _start_private(stack: ExitStack) -> None:
    home = stack.enter_context(private_home())
    with _interrupts_deferred(), isolated(home):
        stack.callback(_return_to_users_token)
        _mute_worker_reports(stack)
        _leave_out_unused_processes(stack)
        stack.callback(_shut_down)
        try:
            _init(
                "local",
                include_dashboard=False,
                labels={PRIVATE_LABEL: "yes"},
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=str(home),
            )
        except Exception as error:  # Ray's error for a slow start has no class of its own.
            raise EngineError(
                f"Ray did not start, so try again if the machine is busy: {_one_line(error)}"
            ) from error


def _join(address: str, stack: ExitStack) -> None:
    # A Ray client is outside the cluster, so its channels could not reach the actors.
    if address.startswith("ray://"):
        raise EngineError(
            f"{address}: Ray Client is not supported: run peergrid on one of the cluster's nodes, "
            "or through ray job submit"
        )
    import ray

    _read_token_again()  # A private Ray may have run in this process before.
    _mute_worker_reports(stack)
    stack.callback(_shut_down)
    try:
        _init(address)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise EngineError(_why_not_joined(address, error)) from error


def _why_not_joined(address: str, error: Exception) -> str:
    """Puts Ray's refusal in one line, which names the head's versions if they are not ours.

    Ray's own error will not do, since an old Ray may fail on a new head before it compares them.
    """
    from .head_store import head_versions

    our_ray, our_python = ours = sys.modules["ray"].__version__, platform.python_version()
    their_ray, their_python = theirs = head_versions() or ours
    if theirs == ours:
        cause = _one_line(error) or _one_line(error.__context__ or "it does not answer")
        return f"cannot join the Ray cluster at {address}: {cause}"
    head = f"the head of the Ray cluster at {address}"
    if their_ray == our_ray:
        return (
            f"{head} has Python {their_python}, not {our_python}: "
            f"run peergrid under Python {their_python}"
        )
    remedy = f"run pip install ray=={their_ray} here"
    if their_python != our_python:
        remedy += f", under the head's Python {their_python}"
    if not OLDEST_RAY <= _minor(their_ray) <= NEWEST_RAY:
        remedy = f"peergrid does not support that Ray, so start the cluster with Ray {our_ray}"
    return f"{head} has Ray {their_ray}, not {our_ray}: {remedy}"


def _one_line(error: object) -> str:
    return " ".join(str(error).split())


def _minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _init(address: str, **options: Any) -> None:
    import ray

    with warnings.catch_warnings():
        # Some versions print a tip about GPUs, which peergrid never asks Ray for.
        warnings.filterwarnings("ignore", "Tip: ", FutureWarning)
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR, **options)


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

    for start in _UNUSED_STARTS:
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
