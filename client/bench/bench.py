"""Times each client against a running server on loopback, and prints a Markdown table.

CANOPY_SERVER and CANOPY_DATA or CANOPY_TOKEN say where it is. `canopy`, `client_bench` and
`openssl` must be on PATH. docs/clients.md has the commands.
"""

import argparse
import asyncio
import functools
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import canopy
import grpc
from canopy._channels import authorization, parse_servers

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Shape:
    """Of the calls in one measurement."""

    size: int = 32
    batch: int = 1
    in_flight: int = 1

    def __str__(self) -> str:
        return f"{self.size:,} B, batch {self.batch:,}, {self.in_flight:,} in flight"


LONE = [Shape(size) for size in (0, KIB, 64 * KIB, 16 * MIB)]
BATCHES = [Shape(batch=3), Shape(batch=77), Shape(batch=5000), Shape(64 * KIB, 1000)]

# A name, and what measures its items per second.
Case = tuple[str, Callable[[], float]]


def run(*command: object) -> str:
    words = list(map(str, command))
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


@dataclass(frozen=True)
class Bench:
    key: str
    seconds: float
    files: int

    def rate(self, call: Callable[[], object], items: int = 1, threads: int = 1) -> float:
        """Each thread repeats `call` until the time is up, and at least once."""
        start = time.perf_counter()

        def repeat(_: int) -> int:
            calls = 0
            while not calls or time.perf_counter() < start + self.seconds:
                call()
                calls += 1
            return calls

        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(repeat, range(threads))) * items / (time.perf_counter() - start)

    def cpp(self, shape: Shape, *options: str) -> float:
        sizes = ["--bytes", shape.size, "--batch", shape.batch, "--in-flight", shape.in_flight]
        common = ["--key", self.key, "--seconds", self.seconds]
        return float(run("client_bench", *common, *sizes, *options))

    def python(self, shape: Shape, verify: bool = False) -> float:
        messages = [os.urandom(shape.size) for _ in range(shape.batch)]
        with canopy.Client() as client:
            signatures = client.sign_batch(messages, key=self.key)
            pairs = list(zip(messages, signatures, strict=True))

            def call() -> None:
                if verify:
                    assert all(client.verify_batch(pairs, key=self.key))
                elif shape.batch > 1:
                    client.sign_batch(messages, key=self.key)
                else:
                    client.sign(messages[0], key=self.key)

            assert client.verify(*pairs[-1], key=self.key)
            return self.rate(call, shape.batch, shape.in_flight)

    async def tasks(self, shape: Shape) -> float:
        messages = [os.urandom(shape.size) for _ in range(shape.batch)]
        async with canopy.AsyncClient() as client:
            await client.get_public_key(self.key)
            start = time.perf_counter()

            async def repeat() -> int:
                calls = 0
                while time.perf_counter() < start + self.seconds:
                    if shape.batch > 1:
                        await client.sign_batch(messages, key=self.key)
                    else:
                        await client.sign(messages[0], key=self.key)
                    calls += 1
                return calls

            calls = await asyncio.gather(*(repeat() for _ in range(shape.in_flight)))
            return sum(calls) * shape.batch / (time.perf_counter() - start)

    def kms(self, shape: Shape) -> float:
        from google.cloud import kms  # Only these cases need it.
        from google.cloud.kms_v1.services.key_management_service import transports

        name = f"projects/p/locations/l/keyRings/r/cryptoKeys/{self.key}/cryptoKeyVersions/1"
        request = kms.AsymmetricSignRequest(name=name, data=os.urandom(shape.size))
        metadata = authorization(None, local=True)
        direct = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(parse_servers(None)[0].address, direct) as channel:
            transport = transports.KeyManagementServiceGrpcTransport(channel=channel)
            client = kms.KeyManagementServiceClient(transport=transport)
            call = functools.partial(client.asymmetric_sign, request, metadata=metadata)
            call()
            return self.rate(call, threads=shape.in_flight)

    def library_cases(self) -> Iterator[Case]:
        many, verifying = Shape(in_flight=2048), Shape(batch=5000)
        for shape in [*LONE, many, Shape(16 * MIB, in_flight=8), *BATCHES]:
            yield f"C++ sign: {shape}", functools.partial(self.cpp, shape)
        yield f"C++ sign, not coalesced: {many}", lambda: self.cpp(many, "--no-coalesce")
        for shape in (Shape(), verifying):
            yield f"C++ verify: {shape}", functools.partial(self.cpp, shape, "--verify")
            yield f"Python verify: {shape}", functools.partial(self.python, shape, verify=True)
        for shape in [*LONE, Shape(in_flight=64), *BATCHES]:
            yield f"Python sign: {shape}", functools.partial(self.python, shape)
        for shape in (Shape(), many, Shape(batch=5000)):
            yield f"asyncio sign: {shape}", functools.partial(self.in_loop, shape)
        for shape in (Shape(), Shape(64 * KIB), Shape(in_flight=8)):
            yield f"Cloud KMS sign: {shape}", functools.partial(self.kms, shape)

    def in_loop(self, shape: Shape) -> float:
        return asyncio.run(self.tasks(shape))

    def command_cases(self, folder: Path) -> Iterator[Case]:
        small, one, large, public = (folder / name for name in ("small", "one", "large", "public"))
        small.mkdir()
        for i in range(self.files):
            (small / str(i)).write_bytes(os.urandom(KIB))
        one.write_bytes(os.urandom(KIB))
        with large.open("wb") as file:
            file.writelines([os.urandom(MIB)] * (GIB // MIB))
        public.write_text(run("canopy", "pubkey", self.key))

        def case(name: str, items: int, *command: object) -> Case:
            return name, lambda: self.rate(lambda: run(*command), items)

        key, offline = ("--key", self.key), ("--public-key", public)
        for what, path, items in [("1 file", one, 1), (f"{self.files:,} files", small, self.files)]:
            yield case(f"canopy sign: {what} of 1 KiB", items, "canopy", "sign", *key, path)
            yield case(f"canopy verify: {what}", items, "canopy", "verify", *key, path)
            yield case(f"canopy verify offline: {what}", items, "canopy", "verify", *offline, path)
        yield case("canopy sign: 1 GiB", 1, "canopy", "sign", *key, "--hash", "sha256", large)
        yield case("openssl dgst: 1 GiB", 1, "openssl", "dgst", "-sha256", large)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--key", default="default")
    parser.add_argument("--seconds", type=float, default=1, help="of each run")
    parser.add_argument("--runs", type=int, default=3, help="the table has their median")
    parser.add_argument("--files", type=int, default=10_000, help="small files for `canopy`")
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    parser.add_argument("part", choices=["libraries", "command"])
    options = parser.parse_args()
    if not all(server.is_loopback for server in parse_servers(None)):
        parser.error("the server must be on loopback")
    bench = Bench(options.key, options.seconds, options.files)

    print("| Case | Items/s | ms/item |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        libraries = options.part == "libraries"
        for name, measure in (
            bench.library_cases() if libraries else bench.command_cases(Path(folder))
        ):
            if re.search(options.only, name):
                rate = statistics.median(measure() for _ in range(options.runs))
                print(f"| {name} | {rate:,.1f} | {1000 / rate:,.4f} |", flush=True)


if __name__ == "__main__":
    main()
