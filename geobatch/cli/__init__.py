"""The `geobatch` command. Results go to standard output, all else to standard error."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError

from geobatch._version import __version__
from geobatch.errors import GeobatchError

# Each command is imported only when it runs, so that `--help` loads nothing heavy.
_COMMANDS = {
    "run": ("jobs:run", "Run a pipeline file."),
    "grid": ("jobs:grid", "Encode every cell of a global or regional grid."),
    "table": ("jobs:table", "Encode every row of a geotagged table."),
    "tiles": ("jobs:tiles", "Encode the shapes of a map, tile by tile."),
    "derive": ("jobs:derive", "Compute features from a store's, or from anyone's raster."),
    "submit": ("cluster:submit", "Hand a pipeline to a cluster, and return."),
    "status": ("cluster:status", "Tell how a run is going."),
    "cancel": ("cluster:cancel", "Stop a run."),
    "info": ("stores:info", "Describe a store."),
    "verify": ("stores:verify", "Check a store for damage, and repair it."),
    "sample": ("sample:sample", "Add a raster's features to a table of points."),
    "plot": ("query:plot", "Draw a store as a map."),
    "export": ("query:export", "Write a store as a GeoTIFF, Parquet or CSV file."),
    "train": ("training:train", "Train a model on tiles or on a table."),
    "compare": ("training:compare", "Find the features that help on your own table."),
    "encoders": ("encoders:encoders", "List the encoders, or one's parameters."),
}


def _app() -> App:
    app = App(
        name="geobatch",
        help="Turn places into features for machine learning.",
        help_format="plaintext",
        version=__version__,
        result_action="return_int_as_exit_code_else_zero",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    for position, (name, (function, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"{__name__}.{function}", name=name, help=summary, sort_key=position)
    return app


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:
        # Searching the libraries' objects for cycles, at import and exit, slows a short job.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a column's name
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            sys.exit(_app()(arguments))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        message, status = " ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]), 130
    except CycloptsError as error:
        message, status = f"Error: {error}", 2
    except GeobatchError as error:
        message, status = f"Error: {error}", 1
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        message, status = f"Error: {error.strerror or error}{place}.", 1
    from geobatch.io.credentials import conceal_urls

    print(conceal_urls(message, sys.argv[1:] if arguments is None else arguments), file=sys.stderr)
    sys.exit(status)
