import json

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, top_k_accuracy_score

import geobatch as gb
from geobatch.errors import InputError
from geobatch.training import TileModel, train_mgm
from geobatch.training.mgm.network import Transformer
from geobatch.training.mgm.training import draw_hidden
from geobatch.training.scores import Confusion
from tests.devices import GPUS


@pytest.fixture(scope="module", params=["cpu", *GPUS])
def trained(tiles_path, request):
    return train_mgm(tiles_path, epochs=3, device=request.param)


def test_attention_learns_what_only_the_neighbours_tell(trained, tiles_path):
    alone = train_mgm(tiles_path, epochs=3, attention=False)
    assert trained.test.top_1 > 0.9
    assert max(alone.test.top_1, trained.prior.top_1) < 0.55
    np.testing.assert_array_equal(alone.test.counts.sum(axis=1), trained.test.counts.sum(axis=1))
    assert sum(trained.tiles.values()) == 24 * 24


def test_the_callers_autocast_and_inference_mode_change_no_weight_or_embedding(tiles_path):
    def learned():
        model = train_mgm(tiles_path, epochs=1, batch_size=128).model
        encoder = model.embedding_job(tiles_path).features["embedding"]
        return model.weights, encoder.encode(tile=np.arange(8))

    expected = learned()
    with torch.autocast("cpu"), torch.inference_mode():
        np.testing.assert_equal(learned(), expected)


def test_the_network_has_the_published_size_and_ignores_order_and_padding():
    network = Transformer(classes=22, points=400, attention=True)
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(
        850_000, rel=0.01
    )
    label, mpp, mask = torch.arange(6)[None], torch.rand(1, 6, 400), torch.arange(6)[None] < 4
    order, real = [3, 1, 0, 2], mask[:, :4]
    expected = network(label, mpp, mask, mask)[order]
    torch.testing.assert_close(network(label[:, order], mpp[:, order], real, real), expected)


def test_hidden_entities_are_a_fixed_share_drawn_by_class_weight():
    label = np.tile([0] * 27 + [1] * 3 + [-1] * 5, (4000, 1))
    random = np.random.default_rng(0)
    uniform, inverse = (draw_hidden(label, np.array(w), random) for w in ([1, 1], [1 / 27, 1 / 3]))
    for hidden in (uniform, inverse):
        assert not hidden[label < 0].any()
        assert hidden[label >= 0].mean() == pytest.approx(0.15, abs=0.002)
    assert label[uniform].mean() == pytest.approx(0.1, abs=0.01)
    assert label[inverse].mean() > 0.35


def test_scores_are_scikit_learns():
    random = np.random.default_rng(0)
    labels, scores = random.integers(0, 7, 500), random.normal(size=(500, 9))
    confusion = Confusion.empty(9).add(labels[:200], scores[:200]).add(labels[200:], scores[200:])
    assert confusion.macro_f1 == pytest.approx(f1_score(labels, scores.argmax(1), average="macro"))
    for k, found in ((1, confusion.top_1), (5, confusion.top_5)):
        assert found == pytest.approx(top_k_accuracy_score(labels, scores, k=k, labels=range(9)))


def test_a_saved_model_embeds_tiles_for_a_search(trained, tiles_path, tmp_path):
    trained.model.save(tmp_path / "model.safetensors")
    model, tiles = TileModel.load(tmp_path / "model.safetensors"), gb.open(tiles_path).load()
    stored = model.embedding_job(tiles_path).run(tmp_path / "out.zarr", progress=False)
    label, mpp = (
        torch.tensor(tiles[name].values[: int(tiles.tile_count[0])]) for name in ("label", "mpp")
    )
    mask = torch.ones(1, len(label), dtype=torch.bool)
    expected = trained.model.network()(label[None], mpp[None], mask, mask).mean(0).detach()
    np.testing.assert_allclose(stored.embedding[0], expected, atol=1e-5)
    found = stored.geobatch.similar(tiles.tile_id.values[0], k=20)
    assert set(tiles.label.values[tiles.tile_start.values[found["tile"]]]) == {int(label[0])}
    assert gb.verify(tmp_path / "out.zarr")


def test_every_entity_of_a_tile_that_does_not_fit_is_embedded(trained, tiles_path):
    # Without attention an entity's vector is its own, so the parts must add up to the whole.
    models = (
        trained.model.model_copy(update={"attention": False, "max_entities": most})
        for most in (2, 128)
    )
    dealt, whole = (model.embedding_job(tiles_path).to_xarray().embedding for model in models)
    np.testing.assert_allclose(dealt, whole, atol=1e-5)


def test_a_model_refuses_tiles_that_were_cut_otherwise(trained, build, villages, rows_path):
    with pytest.raises(InputError, match="Cut the tiles as those were cut"):
        trained.model.embedding_job(build(gb.TileJob(villages, class_column="kind")))
    with pytest.raises(InputError, match="holds no tiles"):
        train_mgm(rows_path)


def test_the_commands(cli, tiles_path, tmp_path):
    model, first, second = (tmp_path / name for name in ("m.safetensors", "a.zarr", "b.zarr"))
    train = ["train", "mgm", tiles_path, "--epochs", 1, "--block-km", 5, "-o", model]
    status, output, _ = cli(*train, "--embeddings", first, "--json")
    report = json.loads(output)
    assert (status, report["split"]["block_km"], len(report["test"]["confusion"])) == (0, 5, 3)
    assert "already exists" in cli(*train)[2]
    assert cli("train", "embed", model, tiles_path, "-o", second)[0] == 0
    np.testing.assert_array_equal(gb.open(first).embedding, gb.open(second).embedding)
    assert "true, by predicted" in cli(*train, "--overwrite")[1]
