"""Real S3 and HTTP servers on loopback, as fixtures.

The S3 server is moto. With GEOBATCH_TEST_S3=minio it is the `minio` on the PATH instead.
"""

import http.client
import os
import random
import re
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from geobatch.io import locate
from tests.processes import started, wait_until

HOST = "127.0.0.1"
ACCESS_KEY, SECRET_KEY = "dummyuser", "dummy-secret-3f9a1c"

_MOTO = """
import logging, sys
from moto.server import create_backend_app
from werkzeug.serving import run_simple
logging.disable()
run_simple(sys.argv[1], int(sys.argv[2]), create_backend_app("s3"))
"""


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client that was killed, or read only the headers, is no fault of the server."""


@contextmanager
def _serving(handler):
    with _Server((HOST, 0), handler) as server:
        server.url, server.requests = f"http://{HOST}:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Proxy(BaseHTTPRequestHandler):
    """Stands before the S3 server, to count the requests and to spoil some."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        if fault == "dropped" or len(body) < length:
            self.close_connection = True
        elif isinstance(fault, int):
            # Like S3, quote the request's credentials in the refusal.
            text = f"<Error><Code>Refused</Code><Key>{self.headers['Authorization']}</Key></Error>"
            self.answer(fault, [("Content-Length", len(text))], text.encode())
        else:
            status, headers, content = self.forward(body)
            self.close_connection = fault is not None
            if fault != "unanswered" and (content or not fault):
                self.answer(status, headers, content[: len(content) // 2] if fault else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    def forward(self, body):
        upstream = http.client.HTTPConnection(HOST, self.server.upstream)
        try:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
        finally:
            upstream.close()
        own = {"connection", "transfer-encoding", "content-length"}
        headers = [pair for pair in response.getheaders() if pair[0].lower() not in own]
        size = response.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
        return response.status, [*headers, ("Content-Length", size)], content

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The port of an S3 server that lasts for the session."""
    port, environment = free_port(), dict(os.environ)
    command = [sys.executable, "-c", _MOTO, HOST, port]
    if os.environ.get("GEOBATCH_TEST_S3") == "minio":
        folder = tmp_path_factory.mktemp("minio")
        command = ["minio", "server", "--quiet", "--address", f"{HOST}:{port}", folder / "data"]
        command += ["--certs-dir", folder / "certs"]
        environment |= {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        environment |= {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
    with started(command, env=environment, stderr=subprocess.DEVNULL):
        wait_until(lambda: listening(port))
        yield port


@dataclass(frozen=True)
class Bucket:
    url: str
    """As in s3://name."""
    proxy: ThreadingHTTPServer

    @property
    def options(self):
        """What `storage_options` needs where the environment says nothing."""
        keys = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
        return keys | {"endpoint": self.proxy.url, "region": "us-east-1"}

    @property
    def requests(self):
        """The method and path of each request so far."""
        return self.proxy.requests

    def upload(self, path, key=None):
        """Copy a file or a folder into the bucket, and return its URL."""
        path, target = Path(path), locate(f"{self.url}/{key or Path(path).name}", self.options)
        if path.is_file():
            target.write(path.read_bytes())
        for file in filter(Path.is_file, path.rglob("*")):
            (target / file.relative_to(path).as_posix()).write(file.read_bytes())
        return target.url

    def contents(self, key=""):
        """Return the bytes of every object below a folder, by its key in that folder."""
        folder = locate(f"{self.url}/{key}", self.options)
        return {f.url[len(folder.url) + 1 :]: folder.at(f.url).read() for f in folder.walk()}

    def spoil(self, fault):
        """Let `fault(method, path)` choose each request's fate.

        It gives None, a status to answer with, "dropped" (never carried out), "unanswered"
        (carried out) or "cut" (carried out, with half an answer).
        """
        self.proxy.fault = fault

    def spoil_share(self, share, seed=0):
        """Spoil that share of the requests in every way, and return the faults so far."""
        chance, faults = random.Random(seed), []

        def fault(*_):
            if chance.random() < share:
                faults.append(kind := chance.choice([500, 503, "dropped", "unanswered", "cut"]))
                return kind
            return None

        self.spoil(fault)
        return faults


def _client_environment(bucket):
    """Everything that a client might look for, so that it contacts no other address."""
    return {
        **{f"AWS_{name.upper()}": value for name, value in bucket.options.items()},
        "AWS_ENDPOINT_URL": bucket.proxy.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": bucket.proxy.url,  # obstore knows only this one
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
    }


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new, empty bucket. The environment reaches it, here and in processes started later."""
    with _serving(_Proxy) as proxy:
        proxy.upstream, proxy.fault = s3_server, lambda *_: None
        bucket = Bucket(f"s3://test-{uuid.uuid4().hex[:12]}", proxy)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in _client_environment(bucket).items():
            monkeypatch.setenv(name, value)
        _make_bucket(bucket)
        proxy.requests.clear()
        yield bucket


def _make_bucket(bucket):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    path = bucket.url.removeprefix("s3:/")

    def made():
        request = AWSRequest("PUT", bucket.proxy.url + path)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(request)
        link = http.client.HTTPConnection(HOST, bucket.proxy.server_port)
        link.request("PUT", path, headers=dict(request.headers))
        status = link.getresponse().status
        link.close()
        return status == 200

    wait_until(made, seconds=30)  # MinIO listens before it is ready


class _Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        file = Path(self.translate_path(self.path))
        span = re.fullmatch("bytes=([0-9]*)-([0-9]*)", self.headers.get("Range", ""))
        if not self.server.allows(self):
            return self.send_error(403)
        if not file.is_file():
            return self.send_error(404)
        if not (span and self.server.ranges):
            return super().do_GET()
        size, (first, last) = file.stat().st_size, span.groups()
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= stop:
            return self.send_error(416)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", stop - start)
        self.send_header("Last-Modified", self.date_time_string(file.stat().st_mtime))
        self.end_headers()
        return self.wfile.write(locate(file).read(start, stop))

    def log_message(self, *_):
        pass


@pytest.fixture
def http_server(tmp_path):
    """Serves `tmp_path` at `.url`, and lists what it was asked in `.requests`.

    Set `.ranges` to False for a server without byte ranges, and `.allows` to guard it.
    """
    with _serving(partial(_Files, directory=tmp_path)) as server:
        server.ranges, server.allows = True, lambda request: True
        yield server
