"""How a server lets go of its clients: on a signal, and when their connections are old."""

import collections
import json
import signal
import time

import grpc
import pytest
import signer_pb2 as pb
import signer_pb2_grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import http_get

STATUS = health_pb2.HealthCheckResponse


def hammer(stub, server, codes):
    """Puts a burst of quick calls on the wire at once, and counts how they end."""
    request = pb.GetPublicKeyRequest(key="default")
    calls = [stub.GetPublicKey.future(request, metadata=server.auth) for _ in range(100)]
    codes.update(call.code().name for call in calls)


def test_sigterm_turns_not_serving_and_keeps_serving_for_the_delay(start_server):
    server = start_server("--shutdown-delay", "10m")
    with server.channel() as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == STATUS.SERVING
        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == STATUS.NOT_SERVING

        with pytest.raises(OSError, match="503"):
            http_get(f"http://{server.metrics_address}/readyz")
        assert http_get(f"http://{server.metrics_address}/healthz")
        request = pb.SignRequest(key="default", payload=pb.Payload(message=b"late"))
        stub = signer_pb2_grpc.SignerServiceStub(channel)
        assert stub.Sign(request, metadata=server.auth).signature
        assert (
            server.stop(signal.SIGINT) == 0
        )  # It skips the delay, and the Watch does not hold it.


def start_batch(stub, server, items):
    request = pb.SignBatchRequest(key="default", payloads=[pb.Payload(message=b"m")] * items)
    replies = stub.SignBatch(request, metadata=server.auth)
    return len(next(replies).results), replies


def test_an_accepted_batch_is_finished(start_server):
    server = start_server("--shutdown-timeout", "2m", "--cache-size", "0", "--passes", "1")
    with server.channel() as channel:
        first, rest = start_batch(signer_pb2_grpc.SignerServiceStub(channel), server, 400)
        server.process.send_signal(signal.SIGTERM)
        assert first + sum(len(reply.results) for reply in rest) == 400
    assert server.process.wait(timeout=120) == 0


def test_a_caller_who_never_reads_cannot_keep_the_server_up(start_server):
    server = start_server("--shutdown-timeout", "500ms", "--cache-size", "0")
    with server.channel() as channel:
        _, rest = start_batch(signer_pb2_grpc.SignerServiceStub(channel), server, 16384)
        assert server.stop() == 0
        with pytest.raises(grpc.RpcError) as caught:
            list(rest)
        assert caught.value.code().name == "UNAVAILABLE"


def test_calls_on_the_wire_survive_even_with_no_retries_and_no_health_checks(start_server):
    staying, *leaving = [start_server() for _ in range(4)]
    target = "ipv4:" + ",".join(server.address for server in (staying, *leaving))
    codes = collections.Counter()
    with grpc.insecure_channel(target, [("grpc.lb_policy_name", "round_robin")]) as channel:
        stub = signer_pb2_grpc.SignerServiceStub(channel)
        for server in leaving:
            while not server.metric("canopy_rpcs_total", code="OK"):
                hammer(stub, staying, codes)
            server.process.send_signal(signal.SIGTERM)
            while server.process.poll() is None:
                hammer(stub, staying, codes)
            assert server.process.returncode == 0
    assert set(codes) == {"OK"}


def test_old_connections_are_replaced_without_a_failed_call(start_server, tmp_path):
    audit = tmp_path / "audit.log"
    options = ["--audit-log", audit, "--audit-sync", "false"]
    server = start_server("--max-connection-age", "300ms", *options)
    codes = collections.Counter()
    deadline = time.monotonic() + 60
    peers = set()
    with server.channel() as channel:
        while len(peers) < 3 and time.monotonic() < deadline:
            hammer(signer_pb2_grpc.SignerServiceStub(channel), server, codes)
            peers |= {json.loads(line)["peer"] for line in audit.read_text().splitlines()[-100:]}
    assert len(peers) >= 3
    assert set(codes) == {"OK"}
