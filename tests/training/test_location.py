import json

import numpy as np
import pandas as pd
import pytest
import torch

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.training import train_location
from tests.devices import GPUS

QUICK = {"width": 32, "steps": 300, "encoder": gb.encoder("spherical_harmonics", degrees=4)}


def climate(count=2000, seed=0):
    random = np.random.default_rng(seed)
    lon, lat = random.uniform(-180, 180, count), np.degrees(np.arcsin(random.uniform(-1, 1, count)))
    zone = np.select([lat > 20, lat < -20], ["north", "south"], "tropics")
    kelvin = 280 + 20 * np.sin(np.radians(lat))
    return pd.DataFrame({"lon": lon, "lat": lat, "kelvin": kelvin, "zone": zone, "up": lat > 0})


@pytest.mark.parametrize("device", ["cpu", *GPUS])
@pytest.mark.parametrize("head", ["linear", "siren", "fcnet"])
def test_a_saved_network_paints_its_target_in_the_targets_unit(head, device, tmp_path):
    result = train_location(climate(), target="kelvin", head=head, device=device, **QUICK)
    assert result.test["R²"] > 0.98
    assert result.baseline["R²"] == 0
    result.network.save(tmp_path / "model.safetensors")
    network = gb.encoder("network", weights=tmp_path / "model.safetensors")
    painted = (
        gb.GridJob(resolution=10, features={"t": network}).to_xarray().t.sel(t_feature="kelvin")
    )
    assert abs(painted - 280 - 20 * np.sin(np.radians(painted.lat))).mean() < 1


@pytest.mark.parametrize(
    ("target", "names"),
    [("zone", ["zone=north", "zone=south", "zone=tropics"]), ("up", ["up=true"])],
)
@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_classes_give_logits(target, names, device):
    test = climate(500, seed=1)
    result = train_location(climate(), target=target, test_table=test, device=device, **QUICK)
    assert (result.network.feature_names, result.rows["test"]) == (names, 500)
    assert result.test["accuracy"] > 0.95 > 0.6 > result.baseline["accuracy"]
    north, south = result.network.encode(lon=[0, 0], lat=[60, -60])[:, 0]
    assert north > 0 > south


def test_the_callers_autocast_and_inference_mode_change_no_weight():
    options = QUICK | {"target": "kelvin", "steps": 20}
    expected = train_location(climate(), **options).network
    with torch.autocast("cpu"), torch.inference_mode():
        assert train_location(climate(), **options).network == expected
        assert torch.is_autocast_enabled("cpu")


def test_the_test_blocks_are_never_seen():
    # Each place comes five times with a value of its own, which only a leak could predict.
    noise = climate(300).assign(value=np.random.default_rng(2).normal(size=300))
    options = QUICK | {"encoder": gb.encoder("spherical_harmonics", degrees=25)}
    assert train_location(pd.concat([noise] * 5), target="value", **options).test["R²"] < 0.1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "kelvn"}, (InputError, SettingsError), "kelvin"),
        ({"target": "lat"}, InputError, "holds the places themselves"),
        ({"target": "same"}, InputError, "the same in every row"),
        ({"target": "empty"}, InputError, "Only 0 rows"),
        ({"target": "id"}, InputError, "different values"),
        ({"target": "zone", "log": True}, InputError, "need numbers"),
        ({"target": "up", "encoder": "buckets"}, SettingsError, "cannot feed a head"),
    ],
)
def test_mistakes_are_explained(options, error, message):
    table = climate(100).assign(same=1, empty=np.nan, id=[f"p{row}" for row in range(100)])
    with pytest.raises(error, match=message):
        train_location(table, **options)


def test_the_command(cli, tmp_path):
    table, model = tmp_path / "climate.csv", tmp_path / "model.safetensors"
    climate().assign(kelvin=lambda rows: rows.kelvin.mask(rows.index < 7)).to_csv(
        table, index=False
    )
    options = ["--target", "kelvin", "--head", "linear", "-e", "cartesian3d", "--steps", 200]
    status, output, _ = cli("train", "location", table, *options, "-o", model, "--json")
    assert (status, json.loads(output)["rows"]["incomplete"]) == (0, 7)
    predicted = gb.encoder("network", weights=model).encode(lon=[0], lat=[30])
    assert predicted.item() == pytest.approx(290, abs=0.5)
