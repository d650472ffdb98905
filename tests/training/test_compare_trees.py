import json
import tomllib

import numpy as np
import pandas as pd
import pytest

import geobatch as gb
from geobatch.errors import SettingsError
from geobatch.training import Split, compare, selecting
from geobatch.training.covariates import Covariates
from geobatch.training.options import CompareOptions
from geobatch.training.selecting import Fit, Search

NEARBY = gb.encoder("neighbours", k=20, values="income")
TARGET_NEARBY = gb.encoder("neighbours", k=5, target=True, block_km=1)


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(selecting, "_MOST_PROCESSES", 1)


def town(count=900):
    """Across the antimeridian. A price follows the wealth of its area, which one income blurs."""
    random = np.random.default_rng(0)
    x, y = random.uniform(-0.1, 0.1, (2, count))
    wealth = np.sin(70 * x + 1) * np.sin(70 * y)
    return pd.DataFrame(
        {
            "longitude": (x + 360) % 360 - 180,
            "latitude": y,
            "income": wealth + random.normal(0, 0.7, count),
            "price": 5 + wealth + random.normal(0, 0.1, count),
        }
    )


def trees(table, **options):
    return compare(table, **{"model": "trees", "target": "price", "folds": 3} | options)


def covariates_of(table, **options):
    chosen = CompareOptions(target="price", **options)
    return Covariates.of(*chosen.points(table, None, others=chosen.keep), chosen)


def test_the_command_finds_the_neighbours_and_its_toml_runs(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(selecting, "_MOST_PROCESSES", 2)
    town().to_csv(path := tmp_path / "town.csv", index=False)
    options = ["--target", "price", "--model", "trees", "--folds", "3", "--json"]
    status, printed, messages = cli("compare", str(path), *options)
    assert status == 0, messages
    found = json.loads(printed)
    chosen, plain = (entry["mean"] for entry in found["entries"])
    assert chosen > plain + 0.15
    assert next(iter(found["features"])) == "nearby"
    assert found["columns"] == found["features"]["nearby"]["values"] == ["income"]
    (tmp_path / "job.toml").write_text(f"[table]\npath = 'town.csv'\n{found['toml']}")
    assert gb.load_pipeline(tmp_path / "job.toml").to_xarray().nearby.notnull().all()


def test_the_toml_gives_the_features_that_were_scored(tmp_path, monkeypatch):
    """With the options that the file needs, and with rows that lack a place or a target."""
    table = town(300).rename(columns={"longitude": "e", "latitude": "n", "income": 'in "€"\n'})
    table["zone"] = np.where(table.n > 0.05, "north", "south")
    table.loc[3, "e"] = table.loc[5, "price"] = np.nan
    table.to_csv(tmp_path / "town.csv", index=False)
    scored, encode = [], Covariates.encode

    def recorded(self, encoder, rows):
        scored.append(encode(self, encoder, rows))
        return scored[-1]

    monkeypatch.setattr(Covariates, "encode", recorded)
    monkeypatch.setattr(Search, "advance", take_everything)
    found = trees(tmp_path / "town.csv", lon="e", lat="n", log=True)
    assert list(found.features) == [
        *("rotations", "density", "nearby", "variety", "target_nearby", "to_zone")
    ]
    source = "[table]\npath = 'town.csv'\nlon = 'e'\nlat = 'n'\n"
    (tmp_path / "job.toml").write_text(source + found.toml, encoding="utf-8")
    job = gb.load_pipeline(tmp_path / "job.toml").to_xarray().drop_isel(row=[3, 5])
    assert job.target_nearby[:, 0].mean() == pytest.approx(5, abs=0.2)
    names = [name for name in found.features if name != "target_nearby"]
    for name, values in zip(names, scored, strict=True):
        np.testing.assert_array_equal(job[name], values)


def take_everything(search, errors):
    search.alone = dict.fromkeys(search.waiting, 0)
    search.chosen, search.waiting = search.waiting, []


@pytest.mark.parametrize("buffer_km", [0, 0.5])
def test_a_folds_targets_reach_neither_its_search_nor_its_features(monkeypatch, buffer_km):
    table, seen, take, advance = town(400), [], selecting.Models._rows, Search.advance
    split = Split(validation=0, test=0, block_km=4, buffer_km=buffer_km)
    train, _ = split.cross_validation(lon=table.longitude, lat=table.latitude, folds=3)[0]

    def rows(self, fit, blocks, quick):
        (features, targets), tests = found = take(self, fit, blocks, quick)
        if fit.held == {0}:
            seen[-1] += [features, targets, tests[0][0]]
        return found

    def advanced(search, errors):
        advance(search, errors)
        if all(other == 0 for _, other in search.trials):
            seen[-1].append([search.alone, list(search.chosen)])

    monkeypatch.setattr(selecting.Models, "_rows", rows)
    monkeypatch.setattr(Search, "advance", advanced)
    monkeypatch.setattr(selecting, "_LEAST_GAIN", -np.inf)
    scores = []
    for price in (table.price, table.price.where(table.index.isin(train), 10 - table.price)):
        seen.append([])
        options = {"encoders": [TARGET_NEARBY], "block_km": 4, "buffer_km": buffer_km}
        scores.append(trees(table.assign(price=price), **options).entries[0].scores[0])
    assert seen[0][1].shape == (len(train), 5)
    np.testing.assert_equal(*seen)
    assert scores[0] > scores[1]


def test_nothing_predicts_noise_from_copies_of_the_same_place():
    noise = town(200).assign(price=np.random.default_rng(1).normal(size=200))
    found = trees(pd.concat([noise] * 3), encoders=[TARGET_NEARBY, NEARBY])
    assert max(entry.mean for entry in found.entries) < 0.05


def test_where_a_column_says_it_all_nothing_is_added():
    table = town().assign(price=lambda rows: np.where(rows.income > 0, 1.0, 0.0))
    table["price"] += np.random.default_rng(1).normal(0, 0.1, len(table))
    found = trees(table, encoders=[gb.encoder("rff", frequencies=32, sigma=0.1)])
    assert found.features == {}
    assert found.entries[0].scores == found.entries[1].scores
    assert str(found).endswith("No feature helped. Use the columns alone.")


def test_classes_are_scored_by_accuracy_even_if_a_fold_lacks_one():
    table = town().assign(price=lambda rows: np.where(rows.price > 5, "dear", "cheap"))
    table.loc[0, "price"] = "free"
    found = trees(table, encoders=[NEARBY])
    assert (found.metric, found.features) == ("accuracy", {"neighbours": NEARBY})
    assert 1 > found.entries[0].mean > found.entries[1].mean + 0.03
    assert tomllib.loads(str(found).split("\n\n")[-1])["features"]["neighbours"]["k"] == [20]
    with pytest.raises(SettingsError, match="holds classes"):
        trees(table, encoders=[TARGET_NEARBY])


def test_a_search_takes_steady_gains_and_drops_what_does_harm():
    plain = [1000, 10, 10, 10]
    factors = {
        "small": [0.98] * 4,
        "steady": [0.9] * 4,
        "one hard region": [0.8, 1.1, 1.1, 1.1],
        "erratic": [0.8, 1.05, 0.9, 1.05],
        "too small": [0.999] * 4,
        "harmful": [1.01] * 4,
    }
    search, errors = Search([(fold, 4) for fold in range(4)], list(factors)), {}
    while search.waiting:
        for fit in search.fits():
            fold = min(fit.held)
            errors[fit] = {fold: plain[fold] * np.prod([factors[n][fold] for n in fit.features])}
        search.advance(errors)
    assert search.chosen == ["steady", "small"]
    assert search.alone["steady"] == pytest.approx(0.1 / 0.95)
    assert Fit(frozenset(["steady", "harmful"]), frozenset([0, 4])) not in errors


def test_each_kind_of_column_is_used_or_named():
    table = town(60).assign(
        kind=pd.Categorical(["flat", "house", None] * 20),
        sold=[True, False] * 30,
        day=pd.to_datetime(["1970-01-02", None] * 30),
        name=[f"home {number}" for number in range(60)],
        photo=[b"x"] * 60,
    )
    found = covariates_of(table)
    assert list(found.values) == ["income", "kind", "sold", "day"]
    assert (found.amounts, found.categories) == (["income", "sold"], {"kind": 2})
    assert list(found.left_out) == ["name", "photo"]
    np.testing.assert_array_equal(found.values["day"][:2], [86400, np.nan])
    np.testing.assert_array_equal(found.values["kind"][:3], [0, 1, np.nan])
    assert list(covariates_of(table, keep=["SOLD", "price"]).values) == ["sold"]


def test_a_target_given_by_position_is_no_covariate(tmp_path):
    town(60).to_csv(tmp_path / "town.csv", index=False)
    assert trees(tmp_path / "town.csv", target=4, encoders=["wrap"]).columns == ["income"]


def test_awkward_columns_and_a_frame_without_a_path(monkeypatch):
    monkeypatch.setattr(Search, "advance", take_everything)
    table = town(200)
    noise = {f"n{n}": np.random.default_rng(n).normal(size=200) for n in range(16)}
    table = table.assign(**noise, north=table.latitude * 2, empty=np.nan, target=table.income)
    table = table.assign(ratio=[np.inf, 1.0] * 100, mingled=["a", "b"] * 100, blank=[""] * 200)
    table["kind"] = np.where(table.latitude > 0, "north", "south")
    found = trees(table)
    values = set(found.features["nearby"].values)
    assert len(values) == 16
    assert values & {"north", "empty", "target", "ratio"} == {"north"}
    assert "to_mingled" not in found.features
    assert tomllib.loads(found.toml)["features"]["to_kind"]["path"] == "table.parquet"


def test_ids_that_floats_would_merge_stay_apart():
    ids = 2**60 + np.array([[2], [0], [1], [2]])
    assert selecting._ranks(ids).ravel().tolist() == [2, 0, 1, 2]
    found = trees(town(200), encoders=[gb.encoder("h3", resolution=7)])
    assert [(one.name, one.width) for one in found.candidates] == [("h3", 1)]


def test_a_sample_has_the_neighbours_of_the_whole_table():
    table, rows = town(), np.arange(7, 900, 9)
    whole = NEARBY.fit_encode(lon=table.longitude, lat=table.latitude, income=table.income)
    np.testing.assert_array_equal(covariates_of(table).encode(NEARBY, rows), whole[rows])


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_an_encoder_that_holds_the_targets_is_refused(model):
    table = town(100)
    fitted = TARGET_NEARBY.fit(lon=table.longitude, lat=table.latitude, target=table.price)
    for leak in (gb.encoder("neighbours", path=table[::-1], values="price"), fitted):
        with pytest.raises(SettingsError, match="would give away"):
            trees(table, model=model, encoders=[leak])


def test_mistakes_are_explained():
    with pytest.raises(SettingsError, match="would give away"):
        trees(town(100), encoders=[gb.encoder("neighbours", values="Price")])
    with pytest.raises(SettingsError, match="not among the table's other columns"):
        trees(town(100), encoders=[gb.encoder("neighbours", values="incme")])
    with pytest.raises(SettingsError, match="Make it narrower"):
        trees(town(100), encoders=[gb.encoder("spherical_harmonics", degrees=50)])


@pytest.mark.parametrize("name", ["distance", "radial_counts"])
def test_a_layer_that_is_tagged_with_the_targets_is_refused(name):
    table = town(100).assign(price=["low", "high"] * 50)
    with pytest.raises(SettingsError, match="would give away"):
        trees(table, encoders=[gb.encoder(name, path=table, category="price")])
    survey = table.assign(latitude=table.latitude + 0.001)
    assert trees(table, encoders=[gb.encoder(name, path=survey, category="price")]).candidates


def test_row_labels_are_no_covariate(tmp_path):
    """Those of a table that was once sorted by its target give the target away."""
    table = town(60).sort_values("price", ignore_index=True).sample(frac=0.9, random_state=0)
    table.to_csv(csv := tmp_path / "town.csv")
    table.to_parquet(parquet := tmp_path / "town.parquet")
    for saved in (table, csv, parquet, pd.read_csv(csv)):
        found = covariates_of(saved)
        assert (list(found.values), list(found.left_out.values())) == (["income"], ["row labels"])
    assert "index" in covariates_of(table, keep=["index"]).values
    assert "year" in covariates_of(table.rename_axis("year")).values
