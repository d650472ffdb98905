"""Clusters that are encrypted, and clusters that grow."""

import pytest
import trustme
from distributed import Client, LocalCluster, Security

import geobatch as gb
from geobatch.errors import ResourceError
from geobatch.runtime import cluster as connecting
from tests.processes import wait_until
from tests.runtime.clusters import contents, running_cluster
from tests.servers import HOST, free_port

pytestmark = pytest.mark.slow


def certificates(folder):
    """Return the options with which Dask's commands and ours join a new authority's cluster."""
    folder.mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    member = authority.issue_cert(HOST)
    member.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    member.private_key_pem.write_to_path(folder / "key.pem")
    names = {"--tls-ca-file": "ca.pem", "--tls-cert": "cert.pem", "--tls-key": "key.pem"}
    return [word for option, name in names.items() for word in (option, str(folder / name))]


def test_tls(tmp_path, out, cli, monkeypatch):
    monkeypatch.setattr(connecting, "_CONNECT_SECONDS", 1)
    ours, theirs = certificates(tmp_path / "ours"), certificates(tmp_path / "theirs")
    (pipeline := tmp_path / "job.toml").write_text(
        '[grid]\nresolution = 2\n[features.wrap]\nencoder = "wrap"\n'
    )
    with running_cluster(tmp_path / "cluster", workers=1, options=ours) as cluster:
        submit = ["submit", pipeline, "-o", out, "--scheduler", cluster.file, "--wait"]
        assert "needs certificates" in cli(*submit)[2]
        assert "Check the address and any certificates" in cli(*submit, *theirs)[2]
        assert "no certificate or key at" in cli(*submit, "--tls-cert", tmp_path / "absent")[2]
        assert not out.exists()
        assert cli(*submit, *ours)[:2] == (0, "finished\n")
        assert cli("verify", out, "--scheduler", cluster.file, *ours)[0] == 0
        files = dict(
            zip(("tls_ca_file", "tls_client_cert", "tls_client_key"), ours[1::2], strict=True)
        )
        with cluster.client(security=Security(**files)) as client:
            assert client.scheduler.address.startswith("tls://")
            gb.load_pipeline(pipeline).run(tmp_path / "python.zarr", client=client)
    assert contents(out) == contents(tmp_path / "python.zarr")


def test_no_scheduler_at_the_address(out, monkeypatch):
    monkeypatch.setattr(connecting, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(ResourceError, match="No Dask scheduler answers"):
        gb.GridJob(resolution=60, features="wrap").run(out, client=f"{HOST}:{free_port()}")
    assert not out.exists()


def test_an_adaptive_cluster_grows_from_nothing_even_for_quick_tasks(out, tmp_path):
    slowed = """
def dask_setup(worker):
    import time
    from geobatch.runtime import blocks
    write = blocks.write_block
    blocks.write_block = lambda *arguments: (time.sleep(0.05), write(*arguments))[1]
"""
    options = {"threads_per_worker": 1, "preload": [slowed], "local_directory": tmp_path}
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), f"{HOST}:0")
    with LocalCluster(n_workers=0, host=HOST, **addresses, **options) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        run = gb.GridJob(resolution=3, features="wrap", block_size=1).submit(out, client=cluster)
        wait_until(lambda: run.status().workers == 2, seconds=60)
        assert run.cancel().state == "cancelled"
        with Client(cluster, set_as_default=False) as client:
            wait_until(lambda: not client.nthreads(), seconds=60)
