"""The status of a pipeline file's run, from its stores alone."""

from itertools import combinations

from geobatch.errors import StoreError
from geobatch.io import Location, PathLike, locate
from geobatch.pipeline.files import PipelineFile, reads
from geobatch.runtime.watching import Submitted, SubmittedSteps
from geobatch.store.metadata import Root
from geobatch.store.reading import Store
from geobatch.store.steps import StepsRecord


def run_of(path: PathLike, output: PathLike | None) -> Submitted:
    """Return the run of a pipeline file. Raise if there is none, and a step is left to do."""
    file = PipelineFile.read(path)
    outputs = [locate(url) for url in file.outputs(output)]
    if not file.has_steps:
        return Submitted(outputs[0])
    record = StepsRecord.at(outputs[-1])
    if not record.status() and (fault := _unfinished(outputs) or _stale(outputs)):
        raise StoreError(
            f"{file.file.name} is not running, and {fault}. Run or submit it. If it was given a "
            "folder with -o, give the same one here."
        )
    return SubmittedSteps(record.last)


def _unfinished(outputs: list[Location]) -> str | None:
    for number, output in enumerate(outputs, 1):
        if not ((root := Root.read(output)) and root.finished):
            return f"step {number} has no finished store at {output}"
    return None


def _stale(outputs: list[Location]) -> str | None:
    stores = [Store.open(output) for output in outputs]
    for (first, source), (second, store) in combinations(enumerate(stores, 1), 2):
        inputs = store.recipe["inputs"]
        # The root names the build, so it differs even if all the values are the same.
        roots = [url for url in inputs if url.endswith("/zarr.json") or url == source.location.url]
        if read := [url for url in roots if reads(url, source.location.url)]:
            url = min(read, key=len)
            file = source.location.at(url).stat()
            if inputs[url]["version"] != (file.version if file else source.fingerprint):
                return f"step {first} was built again after step {second}, which reads it"
    return None
