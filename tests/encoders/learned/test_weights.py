"""Files of weights that are missing, damaged, hostile or on the Hub."""

import hashlib
import pickle
import sys
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

import geobatch as gb
from geobatch.errors import InputError, SettingsError

FIRST = "model.location.nnet.layers.0.weight"


@pytest.fixture
def checkpoint(reference):
    return torch.load(reference / "satclip_siren.ckpt")


def refusal(weights, name="satclip"):
    """Return the error of a job, which must have written nothing."""
    output = weights.parent / "out.zarr"
    with pytest.raises(InputError) as caught:
        gb.GridJob(resolution=30, features=gb.encoder(name, weights=weights)).run(output)
    assert not output.exists()
    assert str(weights) in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", ["satclip", "geoclip", "network"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", pickle.dumps({"a": 1})])
def test_another_kind_of_file(name, content, tmp_path):
    (file := tmp_path / "weights").write_bytes(content)
    assert "cannot be read as" in refusal(file, name)


def test_a_missing_file(tmp_path):
    assert "no weights file" in refusal(tmp_path / "absent.ckpt")


def test_the_other_models_weights(checkpoint, tmp_path):
    torch.save(checkpoint, file := tmp_path / "satclip.ckpt")
    assert "lacks 'LocEnc0.capsule.0.b'" in refusal(file, "geoclip")


def test_a_pickle_never_runs_code(checkpoint, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save(checkpoint | {"callbacks": Touches()}, file := tmp_path / "model.ckpt")
    assert "io.open', and loading that could run code" in refusal(file)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("state_dict", {FIRST: torch.zeros(32, 99)}, "(32, 99) cannot take 100 inputs"),
        ("state_dict", {FIRST: torch.zeros(31, 100)}, "(31, 100) and (32,)"),
        ("state_dict", {FIRST: torch.full((32, 100), torch.nan)}, "NaN"),
        ("state_dict", {FIRST: torch.zeros(1).expand(10**6, 10**6)}, "larger than its data"),
        ("hyper_parameters", {"num_hidden_layers": 1}, "no place for its weights 'layers.1.bias'"),
        ("hyper_parameters", {"num_hidden_layers": 10**12}, "lacks 'layers.2.weight'"),
        ("hyper_parameters", {"legendre_polys": 10**6}, "the limit is"),
        ("hyper_parameters", {"le_type": "hexagons"}, "'hexagons' is not one of"),
        ("hyper_parameters", {"pe_type": "forest"}, "'forest' is not one of"),
        ("hyper_parameters", {"harmonics_calculation": "discretized"}, "'discretized'"),
    ],
)
def test_a_checkpoint_that_does_not_add_up(part, change, message, checkpoint, tmp_path):
    checkpoint[part].update(change)
    torch.save(checkpoint, file := tmp_path / "model.ckpt")
    assert message in refusal(file)


def test_what_training_leaves_in_a_checkpoint_is_passed_over(checkpoint, reference, tmp_path):
    state = {
        name.replace("model.", "model._orig_mod."): torch.nn.Parameter(value, False)
        for name, value in checkpoint["state_dict"].items()
    } | {"model.visual.weight": torch.ones(2, dtype=torch.bfloat16)}
    left = [Counter([30, 80]), tmp_path, np.float64(0.1), {1}, torch.Size([2]), torch.device("cpu")]
    torch.save(checkpoint | {"state_dict": state, "callbacks": left}, file := tmp_path / "own.ckpt")
    expected = gb.encoder("satclip", weights=reference / "satclip_siren.ckpt").resolved()
    assert gb.encoder("satclip", weights=file).resolved() == expected


def test_a_zip_bomb_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "model.ckpt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(2**24 + 1))
    assert "unpacks to more than" in refusal(file)


def test_a_number_in_a_pickle_cannot_claim_memory(tmp_path):
    far_slot = pickle.LONG_BINPUT + (2**24).to_bytes(4, "little")
    with zipfile.ZipFile(file := tmp_path / "model.ckpt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.EMPTY_DICT + far_slot + pickle.STOP)
    assert "numbers more objects" in refusal(file)


@given(data=st.data())
def test_damage_never_changes_the_weights_unnoticed(data, reference, tmp_path_factory):
    original = reference / "satclip_linear.ckpt"
    content = bytearray(original.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= 1 << data.draw(st.integers(0, 7))
    file = tmp_path_factory.getbasetemp() / "damaged.ckpt"
    file.write_bytes(content[:place] if data.draw(st.booleans()) else content)
    try:
        loaded = gb.encoder("satclip", weights=file).resolved()
    except InputError:
        return
    assert loaded == gb.encoder("satclip", weights=original).resolved()


class _Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(self.path)
        self.send_response_only(404 if content is None else 200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content or b"").hexdigest()}"')
        self.send_header("Content-Length", len(content or b""))
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content or b"")

    do_GET = do_HEAD  # noqa: N815


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the Hub on loopback, behind the real client."""
    with HTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.files = {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        # The client reads its settings as it is imported.
        for module in [name for name in sys.modules if name.startswith("huggingface_hub")]:
            monkeypatch.delitem(sys.modules, module)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


def test_a_published_id_downloads_once_and_then_works_offline(hub, reference, monkeypatch):
    file = reference / "satclip_siren.ckpt"
    hub.files["/microsoft/SatCLIP-ViT16-L10/resolve/main/satclip-vit16-l10.ckpt"] = (
        file.read_bytes()
    )
    hub.files["/me/mine/resolve/v2/runs/last.ckpt"] = file.read_bytes()
    expected = gb.encoder("satclip", weights=file).resolved()
    assert gb.encoder("satclip", weights="hf://me/mine@v2/runs/last.ckpt").resolved() == expected
    assert gb.encoder("satclip", weights="microsoft/SatCLIP-ViT16-L10").resolved() == expected
    hub.files["/datasets/me/mine/resolve/refs%2Fpr%2F1/last.ckpt"] = file.read_bytes()
    proposed = gb.encoder("satclip", weights="hf://datasets/me/mine@refs/pr/1/last.ckpt")
    assert proposed.resolved() == expected
    with pytest.raises(InputError, match="has no such file"):
        gb.encoder("satclip", weights="hf://me/mine/first.ckpt").resolved()

    hub.shutdown()
    hub.server_close()
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client retries for 23 s
    assert gb.encoder("satclip", weights="microsoft/satclip-vit16-l10").resolved() == expected
    with pytest.raises(InputError, match=r"Hub cannot be reached.*path of a copy"):
        gb.encoder("satclip", weights="microsoft/SatCLIP-ResNet50-L40").resolved()


def test_geoclip_comes_from_the_hub_without_its_package(hub, small_geoclip, monkeypatch):
    path = "/VicenteVivanco/geoclip-location-encoder/resolve/main/model.safetensors"
    hub.files[path] = save(small_geoclip)
    monkeypatch.setitem(sys.modules, "geoclip", None)
    assert gb.encoder("geoclip").width == 8


def test_a_misspelt_id_gets_a_suggestion():
    with pytest.raises(SettingsError, match="Did you mean 'microsoft/SatCLIP-ViT16-L40'"):
        gb.encoder("satclip", weights="microsoft/SatCLIP-ViT-L40")
