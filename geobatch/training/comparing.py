"""Which encoders, at which scale, for this table: models under spatial cross-validation."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from geobatch.coordinates import Floats, to_lonlat
from geobatch.encoders import Encoder, IndexEncoder, Neighbours, encoder
from geobatch.encoders.context.distance import Outlines
from geobatch.encoders.context.tagged import TaggedEncoder
from geobatch.errors import InputError, SettingsError, import_extra
from geobatch.interop import one_hot
from geobatch.io import StorageOptions
from geobatch.readers.columns import names
from geobatch.readers.inputs import as_data
from geobatch.training import probes
from geobatch.training.candidates import MAX_FEATURES, candidates, spell, tree_candidates
from geobatch.training.covariates import Covariates, reads_target
from geobatch.training.examples import Examples
from geobatch.training.options import CompareOptions
from geobatch.training.reports import Candidate, Comparison, Entry, Selection
from geobatch.training.splits import Folds, Split, extent_km, strays

_MAX_ROWS = {"regression": 50_000, "classes": 10_000}


@overload
def compare(table: Any, *, model: Literal["linear"] = "linear", **options: Any) -> Comparison: ...
@overload
def compare(table: Any, *, model: Literal["trees"], **options: Any) -> Selection: ...
def compare(
    table: Any,
    *,
    storage_options: StorageOptions = None,
    progress: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> Comparison | Selection:
    """Find the encoders that help a model predict `target` in blocks that it has not seen.

    With `model="linear"`, each encoder is ranked by a ridge or logistic probe on it alone. With
    `model="trees"`, features are added to the table's other columns for as long as they help.
    `table` is anything that a table job reads. The options are the fields of `CompareOptions`.
    """
    chosen, table = CompareOptions(**options), as_data(table)
    if is_trees := chosen.model == "trees":
        import_extra("sklearn", extra="sklearn")
    encoders = [one.loaded(storage_options) for one in chosen.encoders]
    for one in () if is_trees else encoders:
        if set(one.inputs) != {"lon", "lat"}:
            raise SettingsError(f"{one.label()} needs more than lon and lat. Leave it out.")
    points, target = chosen.points(table, storage_options, others=chosen.keep if is_trees else ())
    whole = chosen.examples(points, target)
    for one in encoders:
        _refuse_leak(one, whole, target)
    limit = chosen.max_rows or _MAX_ROWS["classes" if whole.classes else "regression"]
    # A linear probe's error at one such place would outweigh all the others.
    near = whole[~strays(**whole.places)]
    data = near.at_most(limit, chosen.seed)
    data.require_variety()
    blocks = chosen.model_dump(include={"block_km", "buffer_km", "seed"})
    split = Split(validation=0, test=0, **blocks).sized_for(**whole.places)
    folds = split.deal(chosen.folds, **data.places)
    assert split.block_km is not None
    rows = {
        "used": len(data),
        "not sampled": len(near) - len(data),
        "far from all others": len(whole) - len(near),
        "incomplete": whole.skipped,
    }
    metric = "accuracy" if data.classes else "R²"
    setting = data.name, metric, rows, split.block_km, split.buffer_km
    if not is_trees:
        return Comparison(*setting, _rank(chosen.encoders, encoders, data, folds, progress))

    from geobatch.encoders.recipes import name_features
    from geobatch.training.selecting import select

    covariates = Covariates.of(points, target, chosen)
    given = name_features((None, one) for one in chosen.encoders) or dict(
        tree_candidates(data, covariates, split.block_km, table, chosen)
    )
    encoders = encoders or [one.loaded(storage_options) for one in given.values()]
    loaded = dict(zip(given, encoders, strict=True))
    found = select(loaded, data, covariates, folds, chosen.seed, progress)
    entries = [
        Entry("the columns and the chosen features", found.scores),
        Entry("the columns alone", found.plain_scores),
    ]
    tried = [
        Candidate(name, one, found.widths[name], found.final.alone[name], found.votes(name))
        for name, one in given.items()
    ]
    features = {name: given[name] for name in found.final.chosen}
    used, left_out = list(covariates.values), covariates.left_out
    return Selection(*setting, entries, features, tried, target, used, left_out)


def _refuse_leak(candidate: Encoder, data: Examples, target: str) -> None:
    """No fold could be held out from an encoder that comes with the targets of these rows."""
    if isinstance(candidate, TaggedEncoder) and names.match(candidate.category or "", [target]):
        layer: Any = candidate.content
        if isinstance(layer, Outlines):
            lon, lat = to_lonlat(layer.crs, x=layer.edges[:, 0], y=layer.edges[:, 1])
        else:
            lon, lat = layer.lon, layer.lat
        if _are_most_among(data, lon, lat):
            raise SettingsError(
                f"{candidate.label()} would give away the test rows' own {target!r}. "
                "Choose another category, or a layer of other places."
            )
    if not isinstance(candidate, Neighbours):
        return
    if reads_target(candidate) and not data.has_mean:
        raise SettingsError(f"neighbours cannot average {target!r}, which holds classes.")
    leaks = any(names.match(name, [target]) for name in candidate.values)
    if held := candidate.content:
        leaks = (leaks or candidate.target) and _are_most_among(data, held.lon, held.lat)
    if leaks:
        raise SettingsError(
            f"neighbours would give away the test rows' own {target!r}. Leave it out of values, "
            "and give target=true to an encoder that has no path and is not fitted."
        )


def _are_most_among(data: Examples, lon: Floats, lat: Floats) -> bool:
    return bool(np.isin(data.lon + 1j * data.lat, lon + 1j * lat).mean() > 0.5)


def _rank(
    asked: Sequence[Encoder],
    encoders: Sequence[Encoder],
    data: Examples,
    folds: Folds,
    progress: Callable[[str], None],
) -> list[Entry]:
    entries = [
        Entry("baseline: nearest neighbours", probes.neighbours(data, folds)),
        Entry("baseline: raw coordinates", *_probe(encoder("direct"), data, folds)[:1], width=2),
        Entry(
            f"baseline: {'commonest class' if data.classes else 'mean'}",
            probes.constant(data, folds),
        ),
    ]
    given = asked or list(candidates(extent_km(**data.places)))
    for number, (one, loaded) in enumerate(zip(given, encoders or given, strict=True), 1):
        scores, width = _probe(loaded, data, folds)
        entries.append(entry := Entry(spell(one), scores, one, width))
        progress(f"{number}/{len(given)} {entry.name}: {entry.mean:.3f}")
    return sorted(entries, key=lambda entry: -entry.mean)


def _probe(candidate: Encoder, data: Examples, folds: Folds) -> tuple[list[float], int]:
    """Return the score of each fold, and the number of features."""
    probe = probes.logistic if data.classes else probes.ridge
    numbers = range(len(folds))
    # An encoder that learns is fitted again for each fold, which it must not see.
    rounds: Iterable[list[int]] = ([n] for n in numbers) if candidate.needs_fit else [[*numbers]]
    scores = []
    for held in rounds:
        train = folds.train(*held) if candidate.needs_fit else np.zeros(len(data), bool)
        features = _features(candidate, data, train=train)
        scores += probe(features, data, folds, held)
    return scores, features.shape[1]


def _features(candidate: Encoder, data: Examples, *, train: NDArray[np.bool_]) -> NDArray[Any]:
    fitted = candidate.fit(**data[train].places) if candidate.needs_fit else candidate
    width = fitted.one_hot_width if isinstance(fitted, IndexEncoder) else fitted.width
    if width > MAX_FEATURES:
        raise SettingsError(
            f"{spell(candidate)} has {width:,} features, and a probe takes up to "
            f"{MAX_FEATURES:,}. Make it narrower."
        )
    values = np.empty((len(data), fitted.width), fitted.output_dtype)
    values[~train] = fitted.encode(**data[~train].places)
    values[train] = fitted.encode_rows(0, **data[train].places)
    if isinstance(fitted, IndexEncoder):
        return np.asarray(one_hot(fitted, values, sparse=False))
    if missing := int(np.isnan(values).any(axis=1).sum()):
        raise InputError(
            f"{spell(candidate)} has missing values at {missing:,} places. Leave out those rows."
        )
    return values
