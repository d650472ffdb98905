"""Time geobatch beside its peers. Run it with nothing else running."""

import argparse
import importlib
import pkgutil
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import BENCHMARKS, Context
from geobatch.io import locate


def main():
    for suite in pkgutil.iter_modules(suites.__path__):
        importlib.import_module(f"{suites.__name__}.{suite.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the input sizes")
    parser.add_argument("--repeats", type=int, default=5, help="timed turns; the median counts")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--data", action="append", default=[], metavar="NAME=PATH")
    parser.add_argument("--bucket", help="a URL below which to write and read the stores")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark: {', '.join(unknown)}")
    data = {name: Path(path) for name, path in (pair.split("=", 1) for pair in options.data)}

    print("| Work | Peer | Peer, s | geobatch, s | Ratio | Note |\n|---|---|--:|--:|--:|---|")
    for name in options.names or BENCHMARKS:
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch, ExitStack() as cleanup:
            if bucket := options.bucket and f"{options.bucket.rstrip('/')}/{uuid.uuid4().hex}":
                cleanup.callback(locate(bucket).delete)
            context = Context(Path(scratch), options.scale, options.repeats, data, bucket)
            for row in BENCHMARKS[name](context):
                figures = f"{row.theirs:.3g} | {row.ours:.3g} | {row.ratio:.2f}×"
                print(f"| {row.work} | {row.peer} | {figures} | {row.note} |", flush=True)


if __name__ == "__main__":
    main()
