import ipaddress

import psutil

from geobatch.runtime.cluster import connect


def listening():
    sockets = psutil.Process().net_connections("inet")
    return {socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN}


def test_the_local_cluster_listens_on_loopback_only_and_leaves_nothing():
    before = listening()
    with connect(workers=1) as client:
        assert client.scheduler.address.startswith("inproc://127.0.0.1/")
        assert all(ipaddress.ip_address(address.ip).is_loopback for address in listening() - before)
    assert listening() == before
