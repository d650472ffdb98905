"""Flag the parts of GPS tracks that no earlier track resembles.

Give a GPX file, or a table with track, time and coordinates. Without one, it simulates five
commutes, the last with a detour.
"""

import argparse

import numpy as np
import pandas as pd

import geobatch as gb
from geobatch.encoders import overlap

THRESHOLD = 0.7
METRES_PER_DEGREE = 111_195


def simulated_commutes():
    random, along = np.random.default_rng(0), np.linspace(0, 1, 200)
    trips = []
    for day in range(5):
        detour = 900 * np.clip(1 - np.abs(along - 0.6) / 0.15, 0, 1) * (day == 4)
        north = 600 * np.sin(6 * along) + detour + random.normal(0, 5, 200)
        trip = {
            "track": day,
            "time": pd.date_range(f"2024-03-0{day + 4} 08:00", periods=200, freq="5s"),
            "lon": 4.8 + 0.17 * along,
            "lat": 52.3 + north / METRES_PER_DEGREE,
            "metres_off_route": detour,
        }
        trips.append(pd.DataFrame(trip))
    return pd.concat(trips, ignore_index=True)


def novelty(codes, tracks):
    """Return the share of each fix's bits that its best match in an earlier track lacks.

    It is NaN in the first track, and for a fix without a code.
    """
    scores = np.full(len(codes), np.nan)
    order = pd.factorize(tracks)[0]
    for track in range(1, order.max() + 1):
        earlier = np.unique(codes[order < track], axis=0)
        for fix in np.flatnonzero((order == track) & (codes[:, 0] >= 0)):
            scores[fix] = 1 - overlap(codes[fix], earlier).max() / (codes[fix] >= 0).sum()
    return scores


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?")
    parser.add_argument("--track", help="the column that tells tracks apart")
    options = parser.parse_args(arguments)
    column = options.track or ("track_fid" if (options.path or "").endswith(".gpx") else "track")

    encoder = gb.encoder("geospatial_sdr", scale=30, timestep=20, on_invalid="mask")
    source = options.path or simulated_commutes()
    fixes = gb.TableJob(source, features={"code": encoder}, track=column).to_xarray().compute()
    tracks = fixes[column].values
    unusual = novelty(fixes["code"].values, tracks) > THRESHOLD

    for track in pd.unique(tracks):
        rows = np.flatnonzero(tracks == track)
        edges = np.flatnonzero(np.diff(unusual[rows], prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            middle = fixes.isel(row=rows[(start + stop) // 2])
            place = f"{middle.lon.item():.4f}, {middle.lat.item():.4f}"
            print(f"Track {track}: fixes {start} to {stop - 1} are unusual, around {place}.")


if __name__ == "__main__":
    main()
