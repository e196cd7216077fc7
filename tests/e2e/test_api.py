"""signer.proto, through stock grpcio with its default limits. OpenSSL is the judge."""

import hashlib

import grpc
import pytest
import signer_pb2 as pb
import signer_pb2_grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import Server, run
from key_tools import public_pem, sha256_prehash

MIB = 1 << 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Keys: `default`, `big` (SHA2-256f), and `old`, whose version 1 of 2 is retired."""
    folder = tmp_path_factory.mktemp("api")
    data = folder / "data"
    for command in ("init", "keygen big --parameter-set SHA2-256f", "keygen old", "rotate old"):
        run("canopyd", *command.split(), "--data", data)
    private_key = (data / "keys/old.pem").read_text()
    run("canopyd", "retire", "old", "--version", "1", "--data", data)
    with Server(data, "--passes", "1", log_path=folder / "log") as running:
        running.retired_key = private_key
        yield running


@pytest.fixture
def call(server):
    """call("Sign", key=...) makes the request from the arguments."""
    with server.channel() as channel:
        stub = signer_pb2_grpc.SignerServiceStub(channel)

        def call(method, **fields):
            request = getattr(pb, f"{method}Request")(**fields)
            reply = getattr(stub, method)(request, metadata=server.auth)
            return list(reply) if method == "SignBatch" else reply

        yield call


@pytest.fixture
def openssl_sign(tmp_path):
    """OpenSSL's deterministic signature, by the private key in this PEM text."""

    def sign(pem, message, *options):
        (tmp_path / "key.pem").write_text(pem)
        (tmp_path / "message").write_bytes(message)
        files = ["-inkey", tmp_path / "key.pem", "-in", tmp_path / "message"]
        settings = [word for o in ("deterministic:1", *options) for word in ("-pkeyopt", o)]
        return run("openssl", "pkeyutl", "-sign", "-rawin", *files, *settings, text=False).stdout

    return sign


def private_key(server, name):
    return (server.data / f"keys/{name}.pem").read_text()


def pure(message=b"hello", context=b""):
    return pb.Payload(message=message, context=context)


def prehashed(value, algorithm=pb.HASH_ALGORITHM_SHA2_256):
    return pb.Payload(digest=pb.Digest(algorithm=algorithm, value=value))


def refusal(function, *args, **options):
    with pytest.raises(grpc.RpcError) as caught:
        function(*args, **options)
    return caught.value.code().name, caught.value.details()


@pytest.mark.parametrize(("size", "context"), [(0, b""), (5, b"c" * 255), (16 * MIB, b"c")])
def test_a_deterministic_signature_is_openssls(server, call, openssl_sign, size, context):
    message = b"m" * size
    reply = call("Sign", key="default", payload=pure(message, context), deterministic=True)
    key = private_key(server, "default")
    options = [f"hexcontext-string:{context.hex()}"] if context else []
    if size:
        expected = openssl_sign(key, message, *options)
    else:  # pkeyutl takes no empty input, so give it FIPS 205's M'.
        expected = openssl_sign(key, b"\0\0", "message-encoding:0")
    assert (reply.signature, reply.version) == (expected, 1)


def test_a_prehash_signature_is_openssls(server, call, openssl_sign):
    digest = hashlib.sha256(b"hello").digest()
    reply = call("Sign", key="default", payload=prehashed(digest), deterministic=True)
    key = private_key(server, "default")
    assert reply.signature == openssl_sign(key, sha256_prehash(digest), "message-encoding:0")


def test_signatures_are_hedged_by_default(call):
    batch = call("SignBatch", key="default", payloads=[pure()] * 2)
    signatures = [result.signature for reply in batch for result in reply.results]
    signatures += [call("Sign", key="default", payload=pure()).signature for _ in range(2)]
    assert len(set(signatures)) == 4
    assert all(call("Verify", key="default", payload=pure(), signature=s).valid for s in signatures)


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"payload": None}, "INVALID_ARGUMENT", ["payload"]),
        ({"payload": pb.Payload(context=b"c")}, "INVALID_ARGUMENT", ["payload"]),
        ({"payload": pure(context=b"c" * 256)}, "INVALID_ARGUMENT", ["context"]),
        ({"payload": prehashed(b"d" * 31)}, "INVALID_ARGUMENT", ["digest"]),
        ({"payload": prehashed(b"d" * 33)}, "INVALID_ARGUMENT", ["digest"]),
        ({"payload": prehashed(b"d" * 32, 0)}, "INVALID_ARGUMENT", ["digest.algorithm"]),
        ({"payload": prehashed(b"d" * 32, 257)}, "INVALID_ARGUMENT", ["digest.algorithm"]),
        ({"key": "big", "payload": prehashed(b"d" * 32)}, "INVALID_ARGUMENT", ["digest", "weaker"]),
        ({"payload": pure(bytes(16 * MIB + 1))}, "INVALID_ARGUMENT", ["16777216", "pre-hash"]),
        ({"payload": pure(bytes(32 * MIB))}, "RESOURCE_EXHAUSTED", ["33554432"]),
        ({"key": ""}, "INVALID_ARGUMENT", ["key"]),
        ({"key": "nobody"}, "NOT_FOUND", ["nobody"]),
        ({"version": 2}, "NOT_FOUND", ["version"]),
        ({"key": "old", "version": 1}, "FAILED_PRECONDITION", ["retired"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
def test_sign_names_what_is_wrong(call, fields, code, words):
    got, details = refusal(call, "Sign", **{"key": "default", "payload": pure(), **fields})
    assert got == code
    assert all(word in details for word in words), details


@pytest.mark.parametrize("metadata", [[], [("authorization", "Bearer wrong")]])
def test_every_method_needs_credentials(server, metadata):
    with server.channel() as channel:
        for method in pb.DESCRIPTOR.services_by_name["SignerService"].methods:
            raw = channel.unary_unary(f"/canopy.v1.SignerService/{method.name}")
            assert refusal(raw, b"", metadata=metadata)[0] == "UNAUTHENTICATED"


def test_what_is_not_a_request_is_refused(server):
    path = "/canopy.v1.SignerService/Sign"
    with server.channel() as channel:
        send = channel.unary_unary(path)
        for junk in (b"\xff\xff\xff", b"\x0a\x7fshort", b"\x0a\x01\xff", b"\x78\x00" * 1000):
            assert refusal(send, junk, metadata=server.auth)[0] == "INVALID_ARGUMENT"
        nothing = channel.stream_unary(path)
        assert refusal(nothing, iter([]), metadata=server.auth)[0] == "INVALID_ARGUMENT"
        request = pb.SignRequest(key="default", payload=pure(bytes(1000))).SerializeToString()
        gzip = grpc.Compression.Gzip
        assert refusal(send, request, metadata=server.auth, compression=gzip)[0] == "UNIMPLEMENTED"
        assert refusal(channel.unary_unary(path + "s"), b"")[0] == "UNIMPLEMENTED"


def test_a_thousand_256f_results_come_in_order_and_a_bad_item_fails_alone(
    server, call, openssl_sign
):
    payloads = [pure(b"%d" % i) for i in range(1000)]
    payloads[500].context = b"c" * 256
    replies = call("SignBatch", key="big", payloads=payloads, deterministic=True)
    assert all(reply.ByteSize() <= MIB and reply.version == 1 for reply in replies)
    results = [result for reply in replies for result in reply.results]
    assert [i for i, result in enumerate(results) if not result.signature] == [500]
    assert results[500].error.code == 3 and "context" in results[500].error.message
    for i in (0, 501, 999):
        assert results[i].signature == openssl_sign(private_key(server, "big"), b"%d" % i)

    checks = [
        pb.VerifyRequest(key="big", payload=payload, signature=result.signature)
        for payload, result in zip(payloads, results, strict=True)
    ]
    verdicts = [
        result.response.valid
        for half in (checks[:500], checks[501:])
        for result in call("VerifyBatch", requests=half).results
    ]
    assert verdicts == [True] * 999


def test_a_batch_of_large_and_small_messages_keeps_its_order(server, call, openssl_sign):
    messages = [b"a" * (3 * MIB), b"b", b"c" * MIB, b"d"]
    replies = call("SignBatch", key="default", payloads=map(pure, messages), deterministic=True)
    expected = [openssl_sign(private_key(server, "default"), message) for message in messages]
    assert [result.signature for reply in replies for result in reply.results] == expected


def test_batch_sizes_from_none_to_past_the_limit(call):
    assert call("SignBatch", key="old") == [pb.SignBatchResponse(version=2)]
    assert not call("VerifyBatch").results
    replies = call("SignBatch", key="default", payloads=[pb.Payload()] * 16384)
    assert [result.error.code for reply in replies for result in reply.results] == [3] * 16384
    for method, fields in (
        ("SignBatch", {"key": "default", "payloads": [pb.Payload()] * 16385}),
        ("VerifyBatch", {"requests": [pb.VerifyRequest()] * 16385}),
    ):
        code, details = refusal(call, method, **fields)
        assert code == "INVALID_ARGUMENT" and "16384" in details


def test_verify_judges_openssls_signatures(server, call, openssl_sign):
    good = openssl_sign(server.retired_key, b"hello")
    public = call("GetPublicKey", key="old", version=1).public_key
    raw = pb.PublicKey(parameter_set=public.parameter_set, raw=public.raw)
    other = call("GetPublicKey", key="default").public_key
    cases = [
        ({"key": "old"}, (True, 1)),
        ({"key": "old", "version": 1}, (True, 1)),
        ({"key": "old", "version": 2}, (False, 0)),
        ({"key": "default"}, (False, 0)),
        ({"key": "big"}, (False, 0)),
        ({"public_key": public}, (True, 0)),
        ({"public_key": raw}, (True, 0)),
        ({"public_key": pb.PublicKey(pem=public.pem)}, (True, 0)),
        ({"public_key": other}, (False, 0)),
        ({"key": "old", "payload": pure(context=b"c")}, (False, 0)),
        ({"key": "old", "signature": good[:-1]}, (False, 0)),
        ({"key": "old", "signature": good + b"\0"}, (False, 0)),
        ({"key": "old", "signature": good[:-1] + bytes([good[-1] ^ 1])}, (False, 0)),
        ({"key": "old", "signature": b""}, (False, 0)),
        ({}, "INVALID_ARGUMENT"),
        ({"key": "nobody"}, "NOT_FOUND"),
        ({"key": "old", "payload": None}, "INVALID_ARGUMENT"),
        ({"public_key": pb.PublicKey(pem="junk")}, "INVALID_ARGUMENT"),
        ({"public_key": pb.PublicKey(pem=server.retired_key)}, "INVALID_ARGUMENT"),
        ({"public_key": pb.PublicKey(pem=public.pem, raw=other.raw)}, "INVALID_ARGUMENT"),
        ({"public_key": pb.PublicKey(raw=public.raw)}, "INVALID_ARGUMENT"),
    ]
    requests = [{"payload": pure(), "signature": good, **fields} for fields, _ in cases]
    results = call("VerifyBatch", requests=requests).results
    for request, result, (_, expected) in zip(requests, results, cases, strict=True):
        if isinstance(expected, str):
            assert result.error.code == grpc.StatusCode[expected].value[0]
            assert refusal(call, "Verify", **request)[0] == expected
        else:
            assert (result.response.valid, result.response.version) == expected
            assert call("Verify", **request) == result.response


def test_a_public_key_is_openssls(server, call):
    key = call("GetPublicKey", key="big").public_key
    assert key.pem == public_pem(private_key(server, "big"))
    der = run("openssl", "pkey", "-pubin", "-outform", "DER", input=key.pem.encode(), text=False)
    assert key.raw == der.stdout[-64:]
    assert (key.key, key.version, key.parameter_set) == ("big", 1, "SLH-DSA-SHA2-256f")


def test_list_keys_pages_through_every_version(call):
    first = call("ListKeys", page_size=3)
    rest = call("ListKeys", page_size=1, page_token=first.next_page_token)
    listed = [(key.key, key.version, key.can_sign) for key in (*first.keys, *rest.keys)]
    assert listed == [("big", 1, True), ("default", 1, True), ("old", 1, False), ("old", 2, True)]
    assert not rest.next_page_token
    assert len(call("ListKeys").keys) == 4
    for fields in ({"page_size": -1}, {"page_token": "junk"}):
        assert refusal(call, "ListKeys", **fields)[0] == "INVALID_ARGUMENT"


def test_health_and_reflection_need_no_credentials(server):
    with server.channel() as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for service in ("", "canopy.v1.SignerService"):
            status = check(health_pb2.HealthCheckRequest(service=service)).status
            assert status == health_pb2.HealthCheckResponse.SERVING
        assert refusal(check, health_pb2.HealthCheckRequest(service="other"))[0] == "NOT_FOUND"

        described = ProtoReflectionDescriptorDatabase(channel)
        services = described.get_services()
        assert {"canopy.v1.SignerService", "grpc.health.v1.Health"} <= set(services)
        for service in services:
            methods = described.FindFileContainingSymbol(service).service[0].method
            assert len(methods) > 0
        with pytest.raises(KeyError):
            described.FindFileContainingSymbol("no.Such")


def test_metrics_count_the_work(server, call):
    def sample():
        engine = {"device": "cpu", "parameter_set": "SLH-DSA-SHA2-128f"}
        return [
            server.metric("canopy_signatures_total", **engine),
            server.metric("canopy_batch_size_sum", operation="sign", **engine),
            server.metric("canopy_graph_launch_seconds_count", operation="sign"),
            server.metric("canopy_queue_wait_seconds_count", operation="sign"),
            server.metric("canopy_engine_busy_seconds_total"),
        ]

    before = sample()
    call("SignBatch", key="default", payloads=[pure(), pb.Payload(), pure(), pure()])
    growth = [after - earlier for after, earlier in zip(sample(), before, strict=True)]
    assert growth[:2] == [3, 3]
    assert all(amount > 0 for amount in growth)
    assert server.metric("canopy_keys", state="retired") == 1
