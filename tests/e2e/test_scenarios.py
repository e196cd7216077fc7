"""Whole jobs, done as a new user would do them from the docs."""

import base64
import json
import os
import re
import sys
from pathlib import Path

import pytest
from cli_harness import Canopy, assert_openssl_verifies_prehash
from harness import ROOT, assert_openssl_verifies, program, run, wait_until


def test_firmware_through_a_rotation(server, tmp_path):
    canopy = Canopy(server, tmp_path)

    def wait_for_versions(expected):
        def versions():
            keys = [key for key in canopy.json("keys") if key["key"] == "firmware"]
            return {key["version"]: key["can_sign"] for key in keys}

        wait_until(lambda: versions() == expected, f"versions {expected}")

    private, public = tmp_path / "firmware.pem", tmp_path / "firmware.pub"
    run("openssl", "genpkey", "-algorithm", "SLH-DSA-SHA2-128s", "-out", private)
    run("openssl", "pkey", "-in", private, "-pubout", "-out", public)
    private.rename(server.data / "keys/firmware.pem")
    wait_for_versions({1: True})

    manifest, image = tmp_path / "manifest.json", tmp_path / "image.bin"
    manifest.write_text('{"release": 1}')
    with image.open("wb") as file:
        file.seek((1 << 30) - 3)
        file.write(b"end")
    canopy("sign", "--key", "firmware", manifest)
    assert_openssl_verifies(public, manifest, tmp_path / "manifest.json.sig")
    assert "--prehash" in canopy("sign", "--key", "firmware", image, exits=2).stderr
    canopy("sign", "--key", "firmware", "--prehash", image)
    assert_openssl_verifies_prehash(public, image, tmp_path / "image.bin.sig", "SHA2-256")

    run("canopyd", "rotate", "firmware", "--data", server.data)
    run("canopyd", "retire", "firmware", "--version", "1", "--data", server.data)
    wait_for_versions({1: False, 2: True})

    for old in ([manifest], ["--prehash", image]):
        (verdict,) = canopy.json("verify", "--key", "firmware", *old)
        assert (verdict["valid"], verdict["version"]) == (True, 1)
    canopy("verify", "--public-key", public, manifest)
    assert "retired" in canopy("sign", "-k", "firmware", "--version", "1", manifest, exits=2).stderr

    (signed,) = canopy.json("sign", "--key", "firmware", manifest)
    assert signed["version"] == 2
    new_public = canopy.save_public_key(tmp_path / "new.pub", "firmware")
    assert_openssl_verifies(new_public, manifest, tmp_path / "manifest.json.sig")
    canopy("verify", "--public-key", public, manifest, exits=1)


def test_private_ca(data, start_server, tmp_path, monkeypatch):
    run("canopyd", "keygen", "ca", "--data", data)
    env = Canopy(start_server(), tmp_path).env | {"PYTHONPATH": ROOT / "client/python/src"}
    monkeypatch.chdir(tmp_path)

    def ca(*args):
        return run(
            sys.executable, ROOT / "examples/private_ca/private_ca.py", *args, env=env
        ).stdout

    Path("root.pem").write_text(ca("root"))
    leaves = [f"leaf{i}" for i in range(100)]
    for leaf in leaves:
        key = ["-newkey", "ed25519", "-noenc", "-keyout", f"{leaf}.key"]
        run("openssl", "req", "-new", *key, "-subj", f"/CN={leaf}", "-out", f"{leaf}.csr")
    ca("issue", "--root", "root.pem", *(f"{leaf}.csr" for leaf in leaves))

    serial = run("openssl", "x509", "-in", "leaf42.crt", "-noout", "-serial").stdout.split("=")[1]
    Path("revoked.txt").write_text(serial + "\n".join(f"{2**126 + i:x}" for i in range(2000)))
    Path("crl.pem").write_text(ca("crl", "--root", "root.pem", "revoked.txt"))
    encoded = run("openssl", "crl", "-in", "crl.pem", "-outform", "DER", text=False).stdout
    assert len(encoded) - 17088 > 64 << 10

    trust = ["-x509_strict", "-check_ss_sig", "-CAfile", "root.pem", "-CRLfile", "crl.pem"]
    certificates = [f"{leaf}.crt" for leaf in leaves]
    result = run("openssl", "verify", "-crl_check", *trust, *certificates, check=False)
    assert result.stdout.splitlines() == [f"{c}: OK" for c in certificates if c != "leaf42.crt"]
    assert "certificate revoked" in result.stderr


@pytest.fixture
def data(tmp_path):
    """Where `canopyd init` puts it, for a user whose XDG_DATA_HOME is `tmp_path`."""
    run("canopyd", "init", env={"XDG_DATA_HOME": tmp_path})
    return tmp_path / "canopy"


def test_grpcurl_as_in_the_readme(server, tmp_path):
    readme = (ROOT / "README.md").read_text()
    script = re.search(r"^#+ grpcurl\n.*?^```sh\n(.*?)^```", readme, re.M | re.S)[1]
    path = f"{Path(program('grpcurl')).parent}:{os.environ['PATH']}"
    script = script.replace("127.0.0.1:50051", server.address)
    output = run("sh", "-ec", script, env={"XDG_DATA_HOME": tmp_path, "PATH": path}).stdout

    services, brace, reply = output.partition("{")
    assert "canopy.v1.SignerService" in services.split()
    (tmp_path / "message").write_bytes(b"hello")
    (tmp_path / "signature").write_bytes(base64.b64decode(json.loads(brace + reply)["signature"]))
    public = tmp_path / "public.pem"
    run("openssl", "pkey", "-in", server.data / "keys/default.pem", "-pubout", "-out", public)
    assert_openssl_verifies(public, tmp_path / "message", tmp_path / "signature")
