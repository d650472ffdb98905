"""Commands that train on stores and tables. Their options come from the settings' own fields."""

import sys
from typing import Annotated, Any

from cyclopts import App, Parameter

from geobatch.cli.fields import parse_encoder, with_options
from geobatch.cli.jobs import RunOptions, execute
from geobatch.cli.options import AsJson, Flag, show
from geobatch.errors import SettingsError
from geobatch.io import Location, locate
from geobatch.readers.options import ENCODER_OPTIONS
from geobatch.training.options import CompareOptions, LocationOptions, MgmOptions
from geobatch.training.splits import Split

train = App(name="train", help="Train a model on tiles or on a table.")

Table = Annotated[str, Parameter(help="Any table that `geobatch table` reads.", required=True)]
TilesPath = Annotated[str, Parameter(help="A store that `geobatch tiles` wrote.")]
ModelFile = Annotated[
    str | None, Parameter(alias="-o", help="Save the model here, as in model.safetensors.")
]
Replace = Annotated[Flag, Parameter(help="Replace a model or store that is already there.")]

_UNUSED = ("keep", *ENCODER_OPTIONS)
_SPLIT = {
    "block_km": "block_km",
    "buffer_km": "buffer_km",
    "validation_share": "validation",
    "test_share": "test",
    "split_seed": "seed",
}
_SPLIT_FIELDS = {option: Split.model_fields[field] for option, field in _SPLIT.items()}


@train.command
@with_options(MgmOptions.model_fields | _SPLIT_FIELDS)
def mgm(
    tiles: TilesPath,
    /,
    *,
    output: ModelFile = None,
    embeddings: str | None = None,
    overwrite: Replace = False,
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """Train the Masked Geospatial Model, and score it on held-out blocks.

    Parameters
    ----------
    embeddings
        Write a store here with one embedding for each tile.
    """
    from geobatch.training.mgm.training import train_mgm

    file = _free_file(output, overwrite)
    if embeddings and not file:
        raise SettingsError("--embeddings needs --output, so that a failed write loses no model.")
    result = train_mgm(tiles, split=_take_split(given), progress=_tell, **given)
    show(result, result.to_dict(), as_json=as_json)
    if file:
        result.model.save(file.url)
        _tell(f"The model is saved as {file}.")
    if embeddings:
        job = result.model.embedding_job(tiles)
        job.write(job.target(embeddings), overwrite=overwrite, progress=True)
        _tell(f"{embeddings} is complete.")


@train.command
def embed(model: str, tiles: TilesPath, /, *, options: RunOptions = RunOptions()) -> None:  # noqa: B008
    """Write a store with one embedding for each tile.

    Parameters
    ----------
    model
        A file that `geobatch train mgm` saved.
    """
    from geobatch.training.mgm.model import TileModel

    execute(TileModel.load(model).embedding_job(tiles), options)


@train.command
@with_options(LocationOptions.model_fields | _SPLIT_FIELDS, omit=_UNUSED)
def location(
    *table: Table,
    encoder: Annotated[str | None, Parameter(alias="-e")] = None,
    test_table: str | None = None,
    output: ModelFile = None,
    overwrite: Replace = False,
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """Predict a column from place alone, and save the model as a network encoder.

    Parameters
    ----------
    encoder
        As ENCODER[:KEY=VALUE,...]. Default: harmonics, or space2vec_theory for a region.
    test_table
        Score on this table, instead of on held-out blocks.
    """
    from geobatch.training.location import train_location

    file = _free_file(output, overwrite)
    result = train_location(
        table,
        encoder=parse_encoder(encoder)[1] if encoder else None,
        test_table=test_table,
        split=_take_split(given),
        progress=_tell,
        **given,
    )
    show(result, result.to_dict(), as_json=as_json)
    if file:
        result.network.save(file.url)
        _tell(f"The model is saved. Use it as: -e network:weights={output}")


@with_options(CompareOptions.model_fields, omit=ENCODER_OPTIONS)
def compare(
    *table: Table,
    encoders: Annotated[list[str] | None, Parameter(name=("--encoder", "-e"), negative="")] = None,
    as_json: AsJson = False,
    **given: Any,
) -> None:
    """Find the encoders that help a linear model or trees, under spatial cross-validation.

    Parameters
    ----------
    encoders
        Compare only these, each as ENCODER[:KEY=VALUE,...]. Default: those that suit the data.
    """
    from geobatch.training.comparing import compare

    recipes = [parse_encoder(text)[1] for text in encoders or ()]
    result = compare(table, encoders=recipes, progress=_tell, **given)
    show(result, result.to_dict(), as_json=as_json)


def _take_split(given: dict[str, Any]) -> Split:
    return Split(**{field: given.pop(name) for name, field in _SPLIT.items() if name in given})


def _free_file(output: str | None, overwrite: bool) -> Location | None:
    """Find out before training, not after, that the model has nowhere to go."""
    if not output:
        return None
    file = locate(output)
    file.require_writable()
    if not file.name.endswith(".safetensors") or (not file.stat() and file.children()):
        raise SettingsError(f"{file} cannot be a model. Name a file, as in model.safetensors.")
    if file.stat() and not overwrite:
        raise SettingsError(f"{file} already exists. Choose another name, or give --overwrite.")
    return file


def _tell(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
