"""Score the features that `compare --model trees` picks against ones made by hand with SciPy.

    python -m benchmarks.table_features --california housing.csv --airbnb AB_NYC_2019.csv

Both sides get the same columns, folds and model. The hand-made side shares no code with geobatch
but the folds, and its score without features must equal the one that `compare` reports.
"""

import argparse
import statistics
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import psutil
from scipy.spatial import KDTree
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from geobatch.training import Split, compare

RADIUS_KM = 6371


@dataclass(frozen=True)
class Case:
    target: str
    columns: list[str]
    log: bool = False
    landmarks: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The places that someone who knows the region would measure to."""


CASES = {
    "california": Case(
        "median_house_value",
        [
            *("housing_median_age", "total_rooms", "total_bedrooms", "population", "households"),
            *("median_income", "ocean_proximity"),
        ],
        landmarks={
            "Los Angeles": (-118.24, 34.05),
            "San Francisco": (-122.42, 37.77),
            "San Diego": (-117.16, 32.72),
            "San Jose": (-121.89, 37.34),
            "Sacramento": (-121.49, 38.58),
        },
    ),
    "airbnb": Case(
        "price",
        [
            *("neighbourhood_group", "room_type", "minimum_nights", "number_of_reviews"),
            *("reviews_per_month", "calculated_host_listings_count", "availability_365"),
        ],
        log=True,
        landmarks={
            "Times Square": (-73.986, 40.758),
            "Wall Street": (-74.009, 40.706),
            "Williamsburg": (-73.957, 40.714),
            "JFK": (-73.778, 40.641),
        },
    ),
    # The table's other columns describe the errors of a model of the temperature.
    "stations": Case("meanT", ["meanP"]),
}


def on_sphere(lon, lat):
    lon, lat = np.radians(lon), np.radians(lat)
    return RADIUS_KM * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]


def by_hand(lon, lat, numbers, landmarks):
    """Neighbours' covariates, rotated coordinates, and distances to neighbours and landmarks."""
    points = on_sphere(lon, lat)
    km, nearest = KDTree(points).query(points, 51)
    means = [np.ma.masked_invalid(numbers[nearest[:, 1 : k + 1]]).mean(axis=1) for k in (10, 50)]
    angles = np.radians([angle for angle in range(15, 180, 15) if angle != 90])
    flat = np.c_[lon * np.cos(np.radians(lat.mean())), lat]
    rotated = flat @ [np.cos(angles), np.sin(angles)]
    away = [np.linalg.norm(points - on_sphere(*place), axis=1) for place in landmarks.values()]
    return np.column_stack(
        [*(one.filled(np.nan) for one in means), km[:, [10, 50]], rotated, *away]
    )


def score(features, is_text, values, folds, seed):
    scores = []
    for train, test in folds:
        model = HistGradientBoostingRegressor(
            early_stopping=False, categorical_features=is_text or None, random_state=seed
        )
        with threadpool_limits(1):
            guess = model.fit(features[train], values[train]).predict(features[test])
        errors = [np.square(one - values[test]).sum() for one in (guess, values[train].mean())]
        scores.append(1 - errors[0] / errors[1])
    return statistics.fmean(scores)


def baselines(path, case, seed, **blocks):
    """Return the R² of the columns alone, and with the hand-made features."""
    table = pd.read_csv(path)
    lon, lat = (table.filter(regex=f"(?i)^{axis}").iloc[:, 0].to_numpy() for axis in ("lon", "lat"))
    values, own = table[case.target].to_numpy(float), table[case.columns]
    numbers = own.select_dtypes("number")
    codes = {name: own[name].astype("category").cat.codes for name in own if name not in numbers}
    plain = np.c_[own.assign(**codes).to_numpy(float), lon, lat]
    made = np.c_[plain, by_hand(lon, lat, numbers.to_numpy(float), case.landmarks)]
    folds = Split(validation=0, test=0, seed=seed, **blocks).cross_validation(lon=lon, lat=lat)
    is_text, values = list(map(case.columns.index, codes)), np.log1p(values) if case.log else values
    return [score(features, is_text, values, folds, seed) for features in (plain, made)]


def cpu_seconds():
    """Of this process and its workers."""
    workers = psutil.Process().children(recursive=True)
    return sum(psutil.Process().cpu_times()[:4]) + sum(sum(one.cpu_times()[:2]) for one in workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in CASES:
        parser.add_argument(f"--{name}", metavar="CSV")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--block-km", type=float)
    parser.add_argument("--buffer-km", type=float, default=0)
    options = parser.parse_args()
    blocks = {"block_km": options.block_km, "buffer_km": options.buffer_km}

    print("| Table | Seed | Columns | By hand | compare | CPU s | Wall s | Chosen |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    row = "| {} | {} | {:.3f} | {:.3f} | {:.3f} | {:.0f} | {:.0f} | {} |"
    for name, case in CASES.items():
        if not (path := getattr(options, name)):
            continue
        asked, figures, votes = {"target": case.target, "log": case.log}, [], Counter()
        for seed in options.seeds:
            start = cpu_seconds(), time.perf_counter()
            found = compare(path, model="trees", keep=case.columns, seed=seed, **asked, **blocks)
            seconds = cpu_seconds() - start[0], time.perf_counter() - start[1]
            plain, made = baselines(path, case, seed, **blocks)
            np.testing.assert_allclose(found.entries[1].mean, plain, atol=1e-6)
            figures.append([plain, made, found.entries[0].mean, *seconds])
            votes.update(list(found.features))
            print(row.format(name, seed, *figures[-1], ", ".join(found.features)), flush=True)
        chosen = ", ".join(f"{feature} ×{count}" for feature, count in votes.most_common())
        print(row.format(name, "mean", *np.mean(figures, axis=0), chosen), flush=True)


if __name__ == "__main__":
    main()
