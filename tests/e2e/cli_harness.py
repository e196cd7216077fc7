"""Runs `canopy` against a server, and checks its signatures with OpenSSL alone."""

import json

from harness import assert_openssl_verifies, run

# Of each hash: OpenSSL's `dgst` options, and the last arc of its OID.
HASHES = {
    "SHA2-256": (["-sha256"], 1),
    "SHA2-512": (["-sha512"], 3),
    "SHA3-384": (["-sha3-384"], 9),
    "SHAKE-128": (["-shake128", "-xoflen", "32"], 11),
}


class Canopy:
    """Calling it runs `canopy` in `folder`, and asserts its exit code."""

    def __init__(self, server, folder):
        self.env = {"CANOPY_SERVER": server.address, "CANOPY_DATA": server.data}
        self.folder = folder

    def __call__(self, *args, exits=0, env=None, **options):
        env = self.env | (env or {})
        result = run("canopy", *args, check=False, env=env, cwd=self.folder, **options)
        assert result.returncode == exits, (result.stdout[:2000], result.stderr)
        return result

    def json(self, *args, **options):
        return [json.loads(line) for line in self(*args, "--json", **options).stdout.splitlines()]

    def save_public_key(self, path, *args):
        path.write_bytes(self("pubkey", *args, text=False).stdout)
        return path


def assert_openssl_verifies_prehash(public_key, file, signature, hash):
    """OpenSSL has no HashSLH-DSA, so this builds FIPS 205's M' (Algorithm 23), with no context."""
    options, arc = HASHES[hash]
    digest = run("openssl", "dgst", *options, "-binary", file, text=False).stdout
    encoded = signature.with_suffix(".encoded")
    encoded.write_bytes(bytes.fromhex("0100 0609 6086480165030402") + bytes([arc]) + digest)
    assert_openssl_verifies(public_key, encoded, signature, "-pkeyopt", "message-encoding:0")
