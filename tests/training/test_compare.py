import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import geobatch as gb
from geobatch.errors import SettingsError
from geobatch.training import compare, probes
from geobatch.training.examples import Examples
from geobatch.training.splits import Folds


def town(count=1500):
    """Prices that rise and fall every 2 km, across the antimeridian."""
    random = np.random.default_rng(0)
    lon, lat = 180 + random.uniform(-0.1, 0.1, count), random.uniform(-0.1, 0.1, count)
    price = np.sin(lon * 111.2 * np.pi) + random.normal(0, 0.1, count)
    return pd.DataFrame({"lon": lon, "lat": lat, "price": price, "east": lon > 180})


def test_the_scale_of_the_data_wins_and_its_toml_is_a_pipelines(tmp_path):
    coarse, fine = (gb.encoder("rff", frequencies=256, sigma=sigma) for sigma in (20, 0.5))
    wave = gb.encoder("space2vec_grid", frequencies=2, min_radius=1 / (111.2 * np.pi), max_radius=1)
    result = compare(town(), target="price", encoders=[coarse, wave, fine])
    means = {entry.encoder or entry.name: entry.mean for entry in result.entries}
    assert result.winner == wave
    assert means[wave] > 0.4 > 0.1 > max(means[coarse], means["baseline: raw coordinates"])
    (tmp_path / "job.toml").write_text(f"[grid]\nresolution = 90\n{result.toml}")
    assert list(gb.load_pipeline(tmp_path / "job.toml").features.values()) == [wave]


@pytest.mark.parametrize("buffered", [0, 40])
def test_ridge_is_scikit_learns(monkeypatch, buffered):
    monkeypatch.setattr(probes, "_PENALTIES", np.array([0.1]))
    random = np.random.default_rng(0)
    features, folds = 1000 + random.normal(size=(300, 5)), np.arange(300) % 3
    values = features @ random.normal(size=5) + random.normal(size=300)
    near = (folds == np.arange(3)[:, None]) | (np.arange(300) < buffered)
    train, test, folds = ~near[1], folds == 1, Folds(folds, near)
    alpha = 0.1 * features[train].var(axis=0).sum() * train.sum()
    predicted = Ridge(alpha).fit(features[train], values[train]).predict(features[test])
    errors = [((guess - values[test]) ** 2).sum() for guess in (predicted, values[train].mean())]
    [score] = probes.ridge(
        features, Examples("y", values, values, values, (), np.arange(300)), folds, [1]
    )
    assert score == pytest.approx(1 - errors[0] / errors[1])


def test_nothing_predicts_noise_from_copies_of_the_same_place():
    noise = town(400).assign(price=np.random.default_rng(1).normal(size=400))
    encoders = [gb.encoder("rbf", count=300), gb.encoder("bucket_cross", bins=30)]
    result = compare(pd.concat([noise] * 4), target="price", encoders=encoders)
    assert max(entry.mean for entry in result.entries) < 0.05


def test_a_buffer_hides_the_twin_across_a_blocks_edge():
    random = np.random.default_rng(0)
    sites = pd.DataFrame({"lon": random.uniform(0, 9, 200), "price": random.normal(size=200)})
    twins = pd.concat([sites.assign(lat=lat) for lat in (-1e-5, 1e-5)])  # the equator is an edge
    scores = []
    for km in (0, 0.1):
        result = compare(
            twins, target="price", encoders=["wrap"], block_km=10.0075, buffer_km=km, folds=10
        )
        scores += [one.mean for one in result.entries if "neighbours" in one.name]
    assert scores[0] > 0.4 > 0.1 > scores[1]


def test_an_encoder_is_fitted_on_the_training_folds_alone(monkeypatch):
    sizes, fit = [], gb.Encoder.fit

    def counted(self, **inputs):
        sizes.append(len(inputs["lon"]))
        return fit(self, **inputs)

    monkeypatch.setattr(gb.Encoder, "fit", counted)
    compare(town(), target="price", encoders=["bucket_cross"], folds=3)
    assert (len(sizes), sum(sizes)) == (3, 2 * 1500)


def test_a_row_at_null_island_changes_nothing():
    clean = town()
    stray = pd.concat([clean, clean[:1].assign(lon=0, lat=0)])
    results = [compare(table, target="price", encoders=["cartesian3d"]) for table in (clean, stray)]
    assert results[0].entries == results[1].entries
    assert "1 far from all others" in str(results[1])


def test_classes_are_scored_by_accuracy():
    result = compare(town(), target="east", encoders=["cartesian3d"])
    means = {entry.name: entry.mean for entry in result.entries}
    assert result.metric == "accuracy"
    assert min(means["cartesian3d"], means["baseline: nearest neighbours"]) > 0.9
    assert means["baseline: commonest class"] < 0.6


def test_encoders_that_no_probe_can_take_are_refused():
    with pytest.raises(SettingsError, match="needs more than lon and lat"):
        compare(town(), target="price", encoders=["geospatial_sdr"])
    with pytest.raises(SettingsError, match="Make it narrower"):
        compare(town(), target="price", encoders=[gb.encoder("spherical_harmonics", degrees=50)])


def test_the_command_ranks_a_default_set_without_pytorch(tmp_path):
    town(300).to_csv(tmp_path / "town.csv", index=False)
    script = "import sys; sys.modules['torch'] = None; from geobatch.cli import main; main()"
    command = [sys.executable, "-c", script, "compare", tmp_path / "town.csv", "--target", "price"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, encoding="utf-8")
    _, ranking, toml = done.stdout.split("\n\n")
    assert len(ranking.splitlines()) > 25
    assert "baseline: nearest neighbours" in ranking
    assert len(tomllib.loads(toml)["features"]) == 1
