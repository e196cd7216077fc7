"""Google's own clients against the Cloud KMS adapter.

Each is handed a loopback channel, so it never looks for Google's credentials or servers.
"""

import hashlib
import json

import google_crc32c
import grpc
import pytest
import tink
from google.api_core import exceptions
from google.cloud import kms_v1
from google.cloud.kms_v1.services.key_management_service import transports
from harness import make_certificate, run
from key_tools import add_caller, assert_signed, public_pem, sha256_prehash, spki_pem
from tink import signature as tink_signature
from tink.integration import gcpkms

Algorithm = kms_v1.CryptoKeyVersion.CryptoKeyVersionAlgorithm
DIGEST = hashlib.sha256(b"hello").digest()


def name(key, version=1):
    return kms_v1.KeyManagementServiceClient.crypto_key_version_path("p", "l", "r", key, version)


def get_public_key(client, key):
    return client.get_public_key({"name": name(key), "public_key_format": "NIST_PQC"})


@pytest.fixture
def connect(start_server, data, tmp_path):
    """connect(token) gives a client, made as docs/cloud-kms.md shows."""
    options = ["--parameter-set", "SHA2-128s", "--data", data]
    run("canopyd", "keygen", "pure", *options)
    run("canopyd", "keygen", "hashed", "--prehash-only", *options)
    certificate, key = make_certificate(tmp_path / "tls")
    tls = ["--tls-cert", certificate, "--tls-key", key]

    def connect(*tokens):
        server = start_server(*tls, "--audit-log", tmp_path / "audit.log")
        for token in tokens:
            credentials = grpc.composite_channel_credentials(
                grpc.ssl_channel_credentials(certificate.read_bytes()),
                grpc.access_token_call_credentials(token),
            )
            channel = grpc.secure_channel(server.address, credentials)
            transport = transports.KeyManagementServiceGrpcTransport(channel=channel)
            yield kms_v1.KeyManagementServiceClient(transport=transport)

    return connect


@pytest.fixture
def client(connect, data):
    return next(connect((data / "token").read_text().strip()))


def test_signs_data_with_checksums(client, data, tmp_path):
    request = {"name": name("pure"), "data": b"hello", "data_crc32c": google_crc32c.value(b"hello")}
    response = client.asymmetric_sign(request)
    assert response.name == name("pure")
    assert (response.verified_data_crc32c, response.verified_digest_crc32c) == (True, False)
    assert response.signature_crc32c == google_crc32c.value(response.signature)
    assert response.protection_level == kms_v1.ProtectionLevel.SOFTWARE
    expected = public_pem((data / "keys/pure.pem").read_text())
    assert_signed(tmp_path, expected, b"hello", response.signature)

    key = get_public_key(client, "pure")
    assert (key.name, key.algorithm) == (name("pure"), Algorithm.PQ_SIGN_SLH_DSA_SHA2_128S)
    assert key.public_key.crc32c_checksum == google_crc32c.value(key.public_key.data)
    assert spki_pem("SLH-DSA-SHA2-128s", key.public_key.data) == expected


def test_signs_a_digest_with_a_prehash_key(client, tmp_path):
    request = {"name": name("hashed"), "digest": {"sha256": DIGEST}}
    response = client.asymmetric_sign(request | {"digest_crc32c": google_crc32c.value(DIGEST)})
    assert (response.verified_data_crc32c, response.verified_digest_crc32c) == (False, True)
    key = get_public_key(client, "hashed")
    assert key.algorithm == Algorithm.PQ_SIGN_HASH_SLH_DSA_SHA2_128S_SHA256
    pem = spki_pem("SLH-DSA-SHA2-128s", key.public_key.data)
    assert_signed(tmp_path, pem, sha256_prehash(DIGEST), response.signature, encoded=True)

    signature = gcpkms.new_gcp_kms_public_key_sign(name("hashed"), client).sign(b"hello")
    assert_signed(tmp_path, pem, sha256_prehash(DIGEST), signature, encoded=True)


def test_tink_signs_and_verifies(client):
    tink_signature.register()
    signer = gcpkms.new_gcp_kms_public_key_sign(name("pure"), client)
    verifier = gcpkms.new_gcp_kms_public_key_verify(name("pure"), client)
    for message in [b"", b"hello"]:
        signature = signer.sign(message)
        verifier.verify(signature, message)
    with pytest.raises(tink.TinkError):
        verifier.verify(signature, b"goodbye")


def test_other_sets_sign_hedged_and_have_no_algorithm_number(client):
    request = {"name": name("default"), "data": b"hello"}
    assert len({client.asymmetric_sign(request).signature for _ in range(2)}) == 2
    key = get_public_key(client, "default")
    assert key.algorithm == Algorithm.CRYPTO_KEY_VERSION_ALGORITHM_UNSPECIFIED


def test_bad_requests_name_their_cause(client):
    digest = {"digest": {"sha256": DIGEST}}
    for key_name, fields, cause in [
        ("pure", {"data": b"a"}, "name must be"),
        (name("pure", 0), {"data": b"a"}, "name must be"),
        (name("pure"), {}, "data or digest is required"),
        (name("pure"), {"data": b"a", "data_crc32c": 0}, "data_crc32c does not match"),
        (name("pure"), digest, "signs data, not a digest"),
        (name("hashed"), {"data": b"a"}, "signs only a SHA2-256 digest"),
        (name("hashed"), {"data": b"a", **digest}, "not both"),
        (name("hashed"), {"digest_crc32c": 1, **digest}, "digest_crc32c does not match"),
        (name("hashed"), {"digest": {"sha256": DIGEST[1:]}}, "digest has 31 bytes"),
        (name("hashed"), {"digest": {"sha512": DIGEST * 2}}, "signs only a SHA2-256 digest"),
    ]:
        with pytest.raises(exceptions.InvalidArgument, match=cause):
            client.asymmetric_sign({"name": key_name, **fields})
    with pytest.raises(exceptions.NotFound):
        client.asymmetric_sign({"name": name("pure", 2), "data": b"a"})
    with pytest.raises(exceptions.InvalidArgument, match="Only NIST_PQC format is supported"):
        client.get_public_key({"name": name("pure")})


def test_callers_and_the_audit_log_apply(connect, data, tmp_path):
    [(_, bearer)] = add_caller(data, "app", "--keys", "default", "--operations", "sign")
    app, stranger = connect(bearer.removeprefix("Bearer "), "not-a-token-of-this-server")
    app.asymmetric_sign({"name": name("default"), "data": b"hello"})
    line = json.loads((tmp_path / "audit.log").read_text())
    assert (line["method"], line["caller"], line["key"]) == ("kms.AsymmetricSign", "app", "default")
    assert line["digest"] == hashlib.sha256(b"\0\0hello").hexdigest()
    with pytest.raises(exceptions.PermissionDenied):
        app.asymmetric_sign({"name": name("pure"), "data": b"hello"})
    with pytest.raises(exceptions.PermissionDenied):
        get_public_key(app, "default")
    with pytest.raises(exceptions.Unauthenticated):
        get_public_key(stranger, "default")
