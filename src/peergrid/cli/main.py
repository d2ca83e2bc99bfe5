"""The entry point: it registers the commands, and turns errors into messages and exit codes.

The exit code is 0 on success, 1 if a run failed, 2 for bad input, and 130 after Ctrl-C.
"""

import errno
import gc
import io
import os
import signal
import sys

from typer import Typer

from peergrid.scenarios.errors import InputError, RunError
from . import calibrate, chaos, collect, live, results, run, scenarios, sweep, whatif
from .console import complain

OUT_OF_MEMORY = (
    "out of memory: use fewer jobs, sites or actors, or a machine with more. "
    "workload.until shortens the logs"
)

app = Typer(
    help="A decentralized batch scheduler: sites that bid for each other's jobs.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(collect.collect)
app.command()(run.run)
app.command()(whatif.whatif)
app.command()(sweep.sweep)
app.command()(sweep.study)
app.command()(calibrate.calibrate)
app.command()(chaos.chaos)
app.command()(results.audit)
app.command()(results.explain)
app.command()(results.report)
app.command()(results.export)
app.command("list")(scenarios.list_builtins)
app.command()(scenarios.init)
app.command()(scenarios.schema)
_LIVE = "Live grid"
app.command(rich_help_panel=_LIVE)(live.up)
# Options that follow the first word of a job's command belong to that command, even without `--`.
app.command(rich_help_panel=_LIVE, context_settings={"allow_interspersed_args": False})(live.submit)
for _command in (
    live.status,
    live.wait,
    live.cancel,
    live.update,
    live.retry,
    live.logs,
    live.fetch,
    live.purge,
    live.join,
    live.drain,
    live.resume,
    live.leave,
    live.down,
):
    app.command(rich_help_panel=_LIVE)(_command)


def main() -> None:
    # Imports and runs make many objects but few cycles, so frequent collection wastes time.
    gc.set_threshold(500_000)
    # OpenBLAS starts threads that spin, and nothing here uses them. The command `up` does not set
    # this variable, because the grid's jobs would inherit it.
    if sys.argv[1:2] != ["up"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # SIGTERM gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A site's name must not crash the command on a terminal that only has ASCII.
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="peergrid")
    except InputError as error:
        complain(error)
        sys.exit(2)
    except RunError as error:
        complain(error)
        sys.exit(1)
    except MemoryError:
        complain(OUT_OF_MEMORY)
        sys.exit(1)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            complain(OUT_OF_MEMORY)
            sys.exit(1)
        # Any use of a path may find its name too long, so that error is handled here, once.
        if error.errno != errno.ENAMETOOLONG:
            raise
        complain(InputError(f"{error.filename}: the name is too long"))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        # This skips the collection at exit, which takes time and gains nothing.
        gc.freeze()
