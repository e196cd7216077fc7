"""Fixtures of the end-to-end tests, and the stock stubs `signer_pb2` and `signer_pb2_grpc`."""

import contextlib
import sys
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, Server, run


def pytest_configure(config):
    """Generates stubs as top-level modules, which leaves the name `canopy` to the Python client."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    outputs = [f"--python_out={folder.name}", f"--grpc_python_out={folder.name}"]
    proto = [f"-I{ROOT / 'proto'}", "canopy/v1/signer.proto"]
    run(sys.executable, "-m", "grpc_tools.protoc", *outputs, *proto)
    stubs = Path(folder.name, "canopy/v1")
    service = stubs / "signer_pb2_grpc.py"
    service.write_text(service.read_text().replace("from canopy.v1 import", "import"))
    sys.path.append(str(stubs))


@pytest.fixture
def data(tmp_path):
    """A data folder fresh from `canopyd init`: the key `default` and a token."""
    folder = tmp_path / "data"
    run("canopyd", "init", "--data", folder)
    return folder


@pytest.fixture
def start_server(data, tmp_path):
    """start_server(*options, data=, env=, binary=, wait=) gives a ready harness.Server.

    It is killed when the test ends, and its log is shown if the test fails.
    """
    servers = []
    with contextlib.ExitStack() as running:

        def start(*options, data=data, **settings):
            log_path = tmp_path / f"canopyd-{len(servers)}.log"
            servers.append(Server(data, *options, log_path=log_path, **settings))
            return running.enter_context(servers[-1])

        yield start
        for server in servers:
            print(server.log()[-10_000:])


@pytest.fixture
def server(start_server):
    """A server with default options on `data`."""
    return start_server()


@pytest.fixture
def stub(server):
    """A stock SignerService stub for `server`. Calls need `metadata=server.auth`."""
    import signer_pb2_grpc

    with server.channel() as channel:
        yield signer_pb2_grpc.SignerServiceStub(channel)
