"""The `peergrid` command. It exits 0 when done, 1 on failure, 2 on bad input, 130 on Ctrl-C."""

import errno
import gc
import io
import os
import signal
import sys

from typer import Typer

from peergrid.scenarios.errors import InputError, RunError
from . import calibrate, chaos, live, results, run, scenarios, sweep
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
app.command()(run.run)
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
# What follows the command's first word is its own, even without `--`.
app.command(rich_help_panel=_LIVE, context_settings={"allow_interspersed_args": False})(live.submit)
for _command in (
    *(live.status, live.wait, live.cancel, live.update),
    *(live.retry, live.logs, live.fetch, live.purge),
    *(live.join, live.drain, live.resume, live.leave, live.down),
):
    app.command(rich_help_panel=_LIVE)(_command)


def main() -> None:
    gc.set_threshold(500_000)  # imports and runs make many objects, and few cycles
    if sys.argv[1:2] != ["up"]:  # whose environment the grid's jobs inherit
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin, and none is used
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up alike
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name must not crash an ASCII terminal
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
        if error.errno != errno.ENAMETOOLONG:  # which any look at a path may raise
            raise
        complain(InputError(f"{error.filename}: the name is too long"))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # nothing is gained by collecting on the way out
