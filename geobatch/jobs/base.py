"""What every job can do: plan, run, and stand in lazily for its store."""

import atexit
import tempfile
import time
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from distributed import Client
from pydantic import ByteSize, Field

from geobatch.encoders import Encoder
from geobatch.errors import SettingsError, warn_of_empty_feature
from geobatch.io import FileInfo, Location, PathLike, StorageOptions, locate
from geobatch.jobs import registry
from geobatch.jobs.code import own_code
from geobatch.jobs.fitting import fit_features
from geobatch.jobs.identity import Rerun
from geobatch.places import Places
from geobatch.places.plan import Plan
from geobatch.places.survey import describe_filled
from geobatch.runtime.budget import estimate
from geobatch.runtime.cluster import ClientLike, connect, lasting
from geobatch.runtime.driver import Driver
from geobatch.runtime.payload import WorkerPayload
from geobatch.runtime.workers import Workers
from geobatch.settings import Settings
from geobatch.store.claim import abandon, claim
from geobatch.store.layout import BLOCK_BYTES, CHUNK_BYTES
from geobatch.store.reading import Store
from geobatch.store.recipe import Recipe
from geobatch.store.report import Report, describe_lattices
from geobatch.store.run import Run
from geobatch.store.status import CANCEL, read_order, write_order
from geobatch.store.writing import finish
from geobatch.workspace import Workspace

if TYPE_CHECKING:
    import xarray as xr

    from geobatch.runtime.watching import Submitted

_EXPORT_SUFFIXES = (".tif", ".tiff", ".csv", ".nc", ".npy", ".gpkg")


class Job(Settings):
    """A frozen description of a store. A subclass declares its settings and `places`.

    The settings are stored, and the driver rebuilds the job from them, perhaps on another machine.
    """

    kind: ClassVar[str]
    """Its command, and its table in a pipeline file."""
    places_type: ClassVar[type[Places]]

    output: PathLike | None = Field(
        None, exclude=True, description="Where the store goes, if `run` is given no other place."
    )

    block_size: ByteSize = Field(
        default=ByteSize(BLOCK_BYTES),
        gt=0,
        le=2**30,
        description="The most bytes that one task writes, as a number or as in 32MiB.",
    )
    chunk_size: ByteSize = Field(
        default=ByteSize(CHUNK_BYTES),
        gt=0,
        description="The most bytes in a chunk, which is what one point costs to read.",
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if "kind" in vars(cls):
            registry[cls.kind] = cls

    @abstractmethod
    def places(self, workspace: Workspace) -> Places:
        """Look at the input, in stages that run through `workspace`."""

    @abstractmethod
    def encoders(self) -> dict[str, Encoder]:
        """Return each encoder under the name of its variable."""

    def prepare(self, workspace: Workspace) -> Plan:
        """Find the places, fit the encoders to them, and lay out the store."""
        places = self.places(workspace)
        features = fit_features(self.encoders(), places, workspace, self.block_size)
        return Plan.join(places, features, block_size=self.block_size, chunk_size=self.chunk_size)

    def input_files(self, storage_options: StorageOptions = None) -> list[FileInfo]:
        """List every file that the result depends on."""
        return []

    def loaded(self, storage_options: StorageOptions = None) -> Self:
        """Return the job as a store keeps it, with the small files that it names read in."""
        return self

    def spill(self, workspace: Workspace) -> None:
        """Write input that exists only in the caller's memory to where `prepare` will find it.

        Such input appears in the settings as a digest of its content.
        """

    def require_feasible(self, storage_options: StorageOptions = None) -> None:
        """Refuse a job that could never finish, before anything is started or allocated for it."""

    def glance_at_input(self, storage_options: StorageOptions = None) -> None:
        """Raise for what a quick look shows. A pipeline does so before its first step runs."""

    def recipe(self, storage_options: StorageOptions = None) -> Recipe:
        job = self.loaded(storage_options)
        code = own_code(job.encoders().values())
        return Recipe.of(self.kind, job, job.input_files(storage_options), code)

    def plan(self, *, measure: bool = False, storage_options: StorageOptions = None) -> Report:
        """Describe the store without writing it. Any input is read once, on this machine.

        With `measure`, compute a few blocks to estimate the time and the compressed size.
        """
        with tempfile.TemporaryDirectory(prefix="geobatch-") as folder:
            start = time.perf_counter()
            plan = self.prepare_here(Workspace(scratch := locate(folder), storage_options))
            seconds = time.perf_counter() - start
            measured = estimate(plan, scratch, preparing_seconds=seconds) if measure else None
        lattices = {name: lattice.model_dump() for name, lattice in plan.lattices.items()}
        summary = plan.summary | describe_filled(plan) | describe_lattices(lattices, errors={})
        return Report(
            self.kind,
            plan.layout,
            summary,
            plan.task_bytes,
            measured,
            shared_bytes=plan.shared_bytes,
        )

    def to_xarray(self, *, storage_options: StorageOptions = None) -> "xr.Dataset":
        """Return what `run` would, as a lazy Dataset whose blocks are computed on demand.

        Any input is staged in a temporary folder, which lasts until Python exits.
        """
        from geobatch.query.lazy import lazy_dataset

        scratch = locate(tempfile.mkdtemp(prefix="geobatch-"))
        atexit.register(scratch.delete)
        return lazy_dataset(self.prepare_here(Workspace(scratch, storage_options)), scratch)

    def run(
        self,
        output: PathLike | None = None,
        *,
        client: ClientLike = None,
        workers: int | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: bool = True,
    ) -> "xr.Dataset | Any":
        """Write the store, or what is still missing of it, and return it opened.

        If the output ends in .parquet, this machine writes the rows and their features into that
        file instead, whole or not at all, and nothing is returned.

        Parameters
        ----------
        output
            A path or URL. It must be free, or hold this same job.
        client
            A Dask client or cluster, a scheduler's address or its scheduler file. By default the
            current client, if there is one, or else a local cluster that lasts as long as the job.
        workers
            How many threads that local cluster has.
        overwrite
            Build a finished store again, or replace that of a different job. Nothing but a
            geobatch store or a Parquet output is ever replaced.
        storage_options
            Credentials and settings for URLs. They are never stored.
        progress
            Show a progress bar.
        """
        from geobatch.query import open

        if file := self.parquet_target(output, storage_options):
            from geobatch.jobs.parquet import write_parquet

            _, missing = write_parquet(
                self, file, client, workers, overwrite, storage_options, progress
            )
            warn_of_empty_features(missing)
            return None
        target = self.target(output, storage_options)
        store = self.write(target, client, workers, overwrite, storage_options, progress)
        warn_of_empty_features(store.missing())
        return open(target.url, storage_options=storage_options)

    def submit(
        self,
        output: PathLike | None = None,
        *,
        client: ClientLike = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> "Submitted":
        """Hand the job to a cluster, where it carries on after this process has ended.

        Returns once the workers have passed their checks. The parameters are those of `run`.
        """
        from geobatch.runtime.submission import submit
        from geobatch.runtime.watching import Submitted

        target, recipe = self.target(output, storage_options), self.recipe(storage_options)
        self.require_feasible(storage_options)
        with connect(lasting(client)) as connected:
            run, payload, pool = self.start(target, recipe, connected, overwrite, storage_options)
            if run.committed:
                finish(run)
                return Submitted(target, run.fingerprint)
            endings = submit(run, type(self), payload, pool)
        return Submitted(target, run.fingerprint, endings)

    def parquet_target(
        self, output: PathLike | None, storage_options: StorageOptions = None
    ) -> Location | None:
        """Return the output if it is a Parquet file, and not a store."""
        target = locate(path, storage_options) if (path := output or self.output) else None
        return target if target and target.name.lower().endswith(".parquet") else None

    def target(self, output: PathLike | None, storage_options: StorageOptions = None) -> Location:
        if not (path := output or self.output):
            raise SettingsError("The job has no output. Say where the store goes, as in out.zarr.")
        if target := self.parquet_target(path, storage_options):
            raise SettingsError(
                f"A step or a submitted job writes a Zarr store. Name one, as in out.zarr, and "
                f"export {target.name} from that."
            )
        if (target := locate(path, storage_options)).name.lower().endswith(_EXPORT_SUFFIXES):
            raise SettingsError(
                f"A job writes a Zarr store. Name one, as in out.zarr, and export {target.name} "
                "from that."
            )
        return target

    def write(
        self,
        target: Location,
        client: ClientLike = None,
        workers: int | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
        progress: bool = False,
    ) -> Store:
        """Do all of `run` but the opening, which spares a command the import of xarray."""
        recipe = self.recipe(storage_options)
        self.require_feasible(storage_options)
        with connect(client, workers, urls=[target.url, *recipe.document["inputs"]]) as connected:
            run, payload, pool = self.start(target, recipe, connected, overwrite, storage_options)
            try:
                Driver(run, type(self), payload, pool).drive(progress=progress)
            except KeyboardInterrupt as interrupt:
                interrupt.add_note("Finished work is kept: run the same job again to resume.")
                raise
        return Store.open(target)

    def start(
        self,
        target: Location,
        recipe: Recipe,
        client: Client,
        overwrite: bool,
        storage_options: StorageOptions,
    ) -> tuple[Run, WorkerPayload, Workers]:
        """Put into the store all that the driver needs, and check the workers."""
        payload, pool = (
            WorkerPayload.pack(recipe.document, storage_options, client),
            Workers(client),
        )
        run = claim(
            target, recipe, Rerun(self, recipe, storage_options).difference, overwrite=overwrite
        )
        if run.committed:
            return run, payload, pool
        untouched = not run.has_recipe
        try:
            payload.send(client)
            if not run.planned:
                run.save_recipe(recipe)
            pool.enlist(run, payload, inputs=recipe.document["inputs"])
            if not run.planned:
                self.spill(Workspace(run.scratch, payload.credentials))
        except Exception:
            payload.withdraw(client)
            if run.committed:  # a concurrent run has just finished, and cleared up
                return run, payload, pool
            if untouched:
                abandon(run)
            raise
        if read_order(run) == CANCEL:
            write_order(run, "resume")
        return run, payload, pool

    def prepare_here(self, workspace: Workspace) -> Plan:
        """Do all that comes before the writing, in this process."""
        self.spill(workspace)
        job = self.loaded(workspace.storage_options)
        job.require_feasible(workspace.storage_options)
        return job.prepare(workspace)


def warn_of_empty_features(missing_rows: Mapping[str, tuple[int, int]]) -> None:
    for feature, (missing, total) in missing_rows.items():
        if missing == total > 0:
            warn_of_empty_feature(feature)
