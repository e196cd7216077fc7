"""Times each client against a running server on loopback, and prints a Markdown table.

CANOPY_SERVER and CANOPY_DATA or CANOPY_TOKEN say where it is. `canopy`, `client_bench` and
`openssl` must be on PATH. docs/clients.md has the commands.
"""

import argparse
import asyncio
import functools
import itertools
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
from typing import Any

import canopy
import grpc
from canopy._channels import authorization, parse_servers
from canopy.v1 import signer_pb2, signer_pb2_grpc

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
STUB: Any = signer_pb2_grpc.SignerServiceStub  # Generated, with no types.


@dataclass(frozen=True)
class Shape:
    """Of the calls in one measurement."""

    size: int = 32
    batch: int = 1
    in_flight: int = 1

    def __str__(self) -> str:
        return f"{self.size:,} B, batch {self.batch:,}, {self.in_flight:,} in flight"

    def messages(self) -> list[bytes]:
        return [os.urandom(self.size) for _ in range(self.batch)]


LONE = [Shape(size) for size in (0, KIB, 64 * KIB, 16 * MIB)]
BATCHES = [Shape(batch=3), Shape(batch=77), Shape(batch=5000), Shape(64 * KIB, 1000)]

# A name, and what measures its items per second.
Case = tuple[str, Callable[[], float]]


def run(*command: object) -> str:
    words = list(map(str, command))
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def plain_channel() -> grpc.Channel:
    """Already connected."""
    channel = grpc.insecure_channel(parse_servers(None)[0].address, [("grpc.enable_http_proxy", 0)])
    grpc.channel_ready_future(channel).result(timeout=10)
    return channel


@functools.cache
def make_files(folder: Path, count: int, size: int) -> Path:
    """The one file, or the folder of several."""
    own = folder / f"{count}x{size}"
    own.mkdir()
    for i in range(count):
        with (own / str(i)).open("wb") as file:
            file.writelines([os.urandom(min(size, MIB))] * max(size // MIB, 1))
    return own if count > 1 else own / "0"


@dataclass(frozen=True)
class Bench:
    keys: list[str]  # Signing takes them in turn.
    seconds: float

    def rate(self, call: Callable[[str], object], items: int = 1, threads: int = 1) -> float:
        """Each thread repeats `call` with the next key until the time is up, and at least once."""
        keys = itertools.cycle(self.keys)
        start = time.perf_counter()

        def repeat(_: int) -> int:
            calls = 0
            while not calls or time.perf_counter() < start + self.seconds:
                call(next(keys))
                calls += 1
            return calls

        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(repeat, range(threads))) * items / (time.perf_counter() - start)

    def cpp(self, shape: Shape, *options: str) -> float:
        sizes = ["--bytes", shape.size, "--batch", shape.batch, "--in-flight", shape.in_flight]
        common = ["--key", ",".join(self.keys), "--seconds", self.seconds]
        return float(run("client_bench", *common, *sizes, *options))

    def python(self, shape: Shape) -> float:
        messages = shape.messages()
        with canopy.Client() as client:
            client.get_public_key(self.keys[0])

            def call(key: str) -> object:
                if shape.batch > 1:
                    return client.sign_batch(messages, key=key)
                return client.sign(messages[0], key=key)

            return self.rate(call, shape.batch, shape.in_flight)

    def python_verify(self, shape: Shape) -> float:
        messages, key = shape.messages(), self.keys[0]
        with canopy.Client() as client:
            pairs = list(zip(messages, client.sign_batch(messages, key=key), strict=True))

            def call(_: str) -> None:
                assert all(client.verify_batch(pairs, key=key))

            return self.rate(call, shape.batch)

    async def tasks(self, shape: Shape) -> float:
        messages, keys = shape.messages(), itertools.cycle(self.keys)
        async with canopy.AsyncClient() as client:
            await client.get_public_key(self.keys[0])
            start = time.perf_counter()

            async def repeat() -> int:
                calls = 0
                while time.perf_counter() < start + self.seconds:
                    if shape.batch > 1:
                        await client.sign_batch(messages, key=next(keys))
                    else:
                        await client.sign(messages[0], key=next(keys))
                    calls += 1
                return calls

            calls = await asyncio.gather(*(repeat() for _ in range(shape.in_flight)))
            return sum(calls) * shape.batch / (time.perf_counter() - start)

    def stub(self, shape: Shape) -> float:
        """What grpcio itself costs: generated stubs, with no retries, splitting or coalescing."""
        metadata = authorization(None, local=True)
        messages = shape.messages()[: 16 * MIB // max(shape.size, 1)]  # What fits in a request.
        with plain_channel() as channel:
            stub = STUB(channel)

            def call(key: str) -> object:
                payloads = [signer_pb2.Payload(message=message) for message in messages]
                if shape.batch == 1:
                    one = signer_pb2.SignRequest(key=key, payload=payloads[0])
                    return stub.Sign(one, metadata=metadata).signature
                batch = signer_pb2.SignBatchRequest(key=key, payloads=payloads)
                replies = stub.SignBatch(batch, metadata=metadata)
                return [result.signature for reply in replies for result in reply.results]

            return self.rate(call, len(messages), shape.in_flight)

    def stub_verify(self, shape: Shape) -> float:
        metadata, key = authorization(None, local=True), self.keys[0]
        with canopy.Client() as client, plain_channel() as channel:
            stub = STUB(channel)
            payload, signature = signer_pb2.Payload(message=b"m"), client.sign(b"m", key=key).value
            items = min(shape.batch, 500)  # What fits in a request, for any set.

            def call(_: str) -> None:
                request = signer_pb2.VerifyBatchRequest()
                for _i in range(items):
                    request.requests.add(key=key, payload=payload, signature=signature)
                results = stub.VerifyBatch(request, metadata=metadata).results
                assert all(result.response.valid for result in results)

            return self.rate(call, items)

    def kms(self, shape: Shape) -> float:
        from google.cloud import kms  # Only these cases need it.
        from google.cloud.kms_v1.services.key_management_service import transports

        (data,), metadata = shape.messages(), authorization(None, local=True)
        with plain_channel() as channel:
            transport = transports.KeyManagementServiceGrpcTransport(channel=channel)
            client = kms.KeyManagementServiceClient(transport=transport)

            def call(key: str) -> object:
                name = f"projects/p/locations/l/keyRings/r/cryptoKeys/{key}/cryptoKeyVersions/1"
                request = kms.AsymmetricSignRequest(name=name, data=data)
                return client.asymmetric_sign(request, metadata=metadata)

            return self.rate(call, threads=shape.in_flight)

    def library_cases(self) -> Iterator[Case]:
        many, threads = Shape(in_flight=2048), Shape(in_flight=64)
        for shape in [Shape(), *LONE, many, Shape(16 * MIB, in_flight=8), *BATCHES]:
            yield f"C++ sign: {shape}", functools.partial(self.cpp, shape)
        yield f"C++ sign, not coalesced: {many}", lambda: self.cpp(many, "--no-coalesce")
        yield f"C++ verify: {many}", lambda: self.cpp(many, "--verify")
        yield (
            f"C++ verify, not coalesced: {many}",
            lambda: self.cpp(many, "--verify", "--no-coalesce"),
        )
        for shape in (Shape(), Shape(batch=5000)):
            yield f"C++ verify: {shape}", functools.partial(self.cpp, shape, "--verify")
            yield f"Python verify: {shape}", functools.partial(self.python_verify, shape)
            yield f"Python stub verify: {shape}", functools.partial(self.stub_verify, shape)
        for shape in [Shape(), *LONE, threads, *BATCHES]:
            yield f"Python sign: {shape}", functools.partial(self.python, shape)
            yield f"Python stub sign: {shape}", functools.partial(self.stub, shape)
        for shape in (Shape(), many, Shape(batch=5000)):
            yield f"asyncio sign: {shape}", functools.partial(self.in_loop, shape)
        for shape in (Shape(), *LONE[1:], Shape(in_flight=8)):
            yield f"Cloud KMS sign: {shape}", functools.partial(self.kms, shape)

    def in_loop(self, shape: Shape) -> float:
        return asyncio.run(self.tasks(shape))

    def command_cases(self, folder: Path, files: int) -> Iterator[Case]:
        key, public = ("--key", self.keys[0]), folder / "public"
        public.write_text(run("canopy", "pubkey", self.keys[0]))

        def case(name: str, count: int, size: int, *command: object) -> Case:
            def measure() -> float:
                path = make_files(folder, count, size)
                return self.rate(lambda _: run(*command, path), count)

            return name, measure

        offline = ("canopy", "verify", "--public-key", public)
        for what, count in [("1 file", 1), (f"{files:,} files", files)]:
            yield case(f"canopy sign: {what} of 1 KiB", count, KIB, "canopy", "sign", *key)
            yield case(f"canopy verify: {what}", count, KIB, "canopy", "verify", *key)
            yield case(f"canopy verify offline: {what}", count, KIB, *offline)
        yield "canopy --version", lambda: self.rate(lambda _: run("canopy", "--version"))
        copy = ("cp", "-r", "--remove-destination", "-t", folder / "copy")
        (folder / "copy").mkdir()
        yield case(f"cp: {files:,} files of a signature's size", files, 17088, *copy)
        yield case("canopy sign: 16 MiB", 1, 16 * MIB, "canopy", "sign", *key)
        yield case("canopy sign: 1 GiB", 1, GIB, "canopy", "sign", *key, "--hash", "sha256")
        yield case("openssl dgst: 1 GiB", 1, GIB, "openssl", "dgst", "-sha256")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--key", action="append", help="a,b takes turns; repeat for more tables")
    parser.add_argument("--seconds", type=float, default=1, help="of each run")
    parser.add_argument("--runs", type=int, default=3, help="the table has their median")
    parser.add_argument("--files", type=int, default=10_000, help="small files for `canopy`")
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    parser.add_argument("part", choices=["libraries", "command"])
    options = parser.parse_args()
    if not all(server.is_loopback for server in parse_servers(None)):
        parser.error("the server must be on loopback")
    for keys in options.key or ["default"]:
        bench = Bench(keys.split(","), options.seconds)
        title = keys if len(bench.keys) == 1 else f"{len(bench.keys):,} keys"
        print(f"\n| {title} | Items/s | ms/item |\n| --- | --- | --- |")
        with tempfile.TemporaryDirectory() as folder:
            commands = bench.command_cases(Path(folder), options.files)
            for name, measure in commands if options.part == "command" else bench.library_cases():
                if re.search(options.only, name):
                    rate = statistics.median(measure() for _ in range(options.runs))
                    print(f"| {name} | {rate:,.1f} | {1000 / rate:,.4f} |", flush=True)


if __name__ == "__main__":
    main()
