"""The C++ and Python clients as users get them, against a real server."""

import asyncio
import shutil
import socket
import sys

import canopy
import grpc
import pytest
from cli_harness import Canopy, assert_openssl_verifies_prehash
from harness import BUILD, ROOT, TOOLCHAIN, assert_openssl_verifies, make_certificate, run


@pytest.mark.plain_build
def test_cpp_example_builds_against_the_installed_package(server, tmp_path):
    run("cmake", "--install", BUILD, "--component", "development", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert not any(str(ROOT) in file.read_text() for file in prefix.rglob("*.cmake"))
    source = shutil.copytree(ROOT / "examples/cpp", tmp_path / "example")
    tools = TOOLCHAIN / "build"
    settings = [
        f"-DCMAKE_PREFIX_PATH={prefix};{tools}",
        f"-DCMAKE_CXX_COMPILER={tools}/bin/x86_64-conda-linux-gnu-g++",
        "-DCMAKE_BUILD_TYPE=Release",
    ]
    run("cmake", "-S", source, "-B", source / "build", *settings)
    run("cmake", "--build", source / "build")
    result = run(source / "build/sign_receipts", server.address, env={"CANOPY_TOKEN": server.token})
    assert result.stdout.splitlines() == [
        "hello: 17088 bytes, valid",
        *(f"receipt {i}: signed by version 1" for i in (1, 2, 3)),
    ]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_python_package_installs_outside_the_checkout(server, tmp_path, source):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(ROOT / "client/python", checkout / "client/python")
    # This environment has the build backend and the dependencies, so no index is needed.
    pip = [sys.executable, "-m", "pip"]
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, checkout / "client/python")
        (package,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", checkout, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add"]):
            run(*git, *command)
        package = f"git+{checkout.as_uri()}#subdirectory=client/python"
    run(*pip, "install", *offline, "--target", site, package)
    shutil.rmtree(checkout)

    script = (
        "import canopy; c = canopy.Client(); print(canopy.__file__, c.verify(b'm', c.sign(b'm')))"
    )
    env = Canopy(server, tmp_path).env | {"PYTHONPATH": site}
    output = run(sys.executable, "-c", script, env=env, cwd=tmp_path).stdout
    assert output == f"{site}/canopy/__init__.py Verdict(valid=True, version=1)\n"
    assert (site / "canopy/py.typed").exists()


def test_python_client(start_server, tmp_path):
    server = start_server("--max-batch-items", "8")
    public, message, signature = tmp_path / "public", tmp_path / "message", tmp_path / "signature"
    messages = [b"%d" % i for i in range(20)]
    message.write_bytes(messages[-1])
    with canopy.Client(server.address, token=server.token) as client:
        key = client.get_public_key()
        assert client.list_keys() == [key]
        public.write_text(key.pem)

        signatures = client.sign_batch(messages)
        signature.write_bytes(signatures[-1].value)
        assert_openssl_verifies(public, message, signature)
        assert all(client.verify_batch(zip(messages, signatures, strict=True), public_key=key.pem))
        assert not client.verify(messages[0], signatures[1])

        signature.write_bytes(client.sign(canopy.Digest.of_file(message, canopy.Hash.SHA512)).value)
        assert_openssl_verifies_prehash(public, message, signature, "SHA2-512")

        with pytest.raises(canopy.BatchError, match=r"item 1: .*context") as caught:
            client.sign_batch([b"good", canopy.Payload(b"bad", bytes(256))])
        assert client.verify(b"good", caught.value.results[0])

    async def sign_together():
        async with canopy.AsyncClient(server.address, token=server.token) as client:
            signatures = await asyncio.gather(*map(client.sign, messages))
            return await client.verify_batch(zip(messages, signatures, strict=True))

    assert asyncio.run(sign_together()) == [canopy.Verdict(True, 1)] * 20


CALLERS = """
version: 1
callers:
  - name: backend
    certificate: ["DNS:backend.example"]
    allow: [{keys: [default], operations: [sign]}]
"""


def test_tls_and_client_certificates(data, start_server, tmp_path):
    ca, server_key = make_certificate(tmp_path / "server", "signer.example")
    cert, cert_key = make_certificate(tmp_path / "client", "backend.example")
    (data / "callers.yaml").write_text(CALLERS)
    server = start_server("--tls-cert", ca, "--tls-key", server_key, "--client-ca", cert)
    cli = Canopy(server, tmp_path)

    def error(*options):
        return cli("keys", "--wait", "0", *options, exits=2).stderr

    cli("keys", "--ca", ca)
    cli("keys", "--ca", ca, "--server-name", "signer.example")
    as_backend = ["--ca", ca, "--cert", cert, "--cert-key", cert_key]
    cli("sign", "--prehash", ca, *as_backend)
    assert "canopy keys" in cli("verify", "--prehash", ca, *as_backend, exits=2).stderr
    assert "give --ca" in error()
    assert "TLS failed" in error("--ca", cert)
    assert "TLS failed" in error("--ca", ca, "--server-name", "other.example")
    assert "does not match" in error("--ca", ca, "--cert", cert, "--cert-key", server_key)

    for settings in (
        {"token": server.token, "server_name": "signer.example"},
        {"token": "", "cert": cert, "cert_key": cert_key},
    ):
        with canopy.Client(server.address, ca=ca, **settings) as client:
            assert client.sign(b"m").version == 1
    for settings in ({"ca": cert}, {"ca": ca, "server_name": "other.example"}):
        with (
            canopy.Client(server.address, token=server.token, retry_for=0, **settings) as client,
            pytest.raises(canopy.CanopyError, match="UNAVAILABLE"),
        ):
            client.list_keys()


def test_a_name_that_is_not_loopback_gets_tls_and_not_the_local_token(
    server, tmp_path, monkeypatch
):
    # This reaches the plaintext server on loopback, though it is not a loopback address.
    address = server.address.replace("127.0.0.1", "0.0.0.0")
    cli = Canopy(server, tmp_path)
    for name, value in (cli.env | {"no_grpc_proxy": "0.0.0.0"}).items():
        monkeypatch.setenv(name, str(value))
    keys = ["keys", "--server", address, "--wait", "0"]
    assert "TLS failed" in cli(*keys, "--data", server.data, exits=2).stderr
    assert "No token was sent" in cli(*keys, "--plaintext", exits=2).stderr
    cli(*keys, "--plaintext", "--data", server.data)

    for settings, code in [
        ({"token": server.token}, grpc.StatusCode.UNAVAILABLE),
        ({"tls": False}, grpc.StatusCode.UNAUTHENTICATED),
    ]:
        with (
            canopy.Client(address, retry_for=0, **settings) as client,
            pytest.raises(canopy.CanopyError, match=code.name),
        ):
            client.list_keys()


def test_a_plaintext_token_never_goes_through_a_proxy(server, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "none.example")
        Canopy(server, tmp_path)("keys")
        with canopy.Client(server.address, token=server.token) as client:
            assert client.list_keys()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
