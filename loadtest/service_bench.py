"""Measures canopyd through gRPC: starts servers on loopback and runs canopy-load against them.

    python3 loadtest/service_bench.py [--bin build/bin] [SUITE...]

Each result is a line of text; with --json, a JSON object. The TLS runs need `openssl`, and the
`keys` suite needs the Python package in client/python.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SETS = [f"{h}-{n}{v}" for h in ("SHA2", "SHAKE") for n in (128, 192, 256) for v in "fs"]
BATCH = "--rpc sign-batch"
UNARY = "--rpc sign --concurrency 1024"

Result = dict[str, Any]


class Bench:
    """The programs, a scratch folder, and the command line."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args = args
        self.scratch = scratch

    def canopyd(self, data: Path, command: str) -> str:
        words = [str(self.args.bin / "canopyd"), *command.split(), "--data", str(data)]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    def new_data(self, *commands: str) -> Path:
        data = Path(tempfile.mkdtemp(dir=self.scratch))
        for command in ("init", *commands):
            self.canopyd(data, command)
        return data

    def certificate(self) -> tuple[Path, Path]:
        cert, key = self.scratch / "tls.crt", self.scratch / "tls.key"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=bench"
        files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", str(cert), "-keyout", str(key)]
        subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
        return cert, key

    def report(self, name: str, result: Result) -> None:
        if self.args.json:
            print(json.dumps({"name": name, **result}), flush=True)
            return
        text = ", ".join(f"{k} {v:,.2f}" for k, v in result.items() if isinstance(v, int | float))
        print(f"{name}: {text} {result.get('failures') or ''}", flush=True)

    @contextlib.contextmanager
    def serve(self, data: Path, options: str = "", tls: bool = False) -> Iterator["Server"]:
        words = [str(self.args.bin / "canopyd"), "serve", "--data", str(data)]
        words += ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
        words += ["--shutdown-delay", "0s", *options.split(), *self.args.serve_options.split()]
        client = ["--data", str(data)]
        if tls:
            cert, key = self.certificate()
            words += ["--tls-cert", str(cert), "--tls-key", str(key)]
            client += ["--ca", str(cert)]
        log = data / "log"
        start = time.monotonic()
        with log.open("w") as output, subprocess.Popen(words, stderr=output) as process:
            try:
                while not (address := re.search(r"listening on (\S+)", log.read_text())):
                    if process.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.01)
                ready = time.monotonic() - start
                self.report(f"serve {options}{' (TLS)' if tls else ''}", {"ready_seconds": ready})
                metrics = re.findall(r"metrics on (\S+)", log.read_text())[0]
                yield Server(self, process.pid, [*client, "--server", address[1]], metrics)
            finally:
                process.terminate()


@dataclass
class Server:
    bench: Bench
    pid: int
    client: list[str]
    metrics: str

    def metric(self, name: str, label: str = "") -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.metrics}/metrics") as response:
            lines = response.read().decode().splitlines()
        wanted = [line for line in lines if line.startswith(f"canopy_{name}") and label in line]
        return sum(float(line.split()[-1]) for line in wanted)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / 100

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def load(self, options: str, seconds: float | None = None, warmup: float = 0.3) -> Result:
        """One run. The server's CPU and batch size cover its warm-up too."""
        words = [str(self.bench.args.bin / "canopy-load"), *self.client, "--quiet", "--json", "-"]
        words += ["--duration", f"{seconds or self.bench.args.seconds}s", "--samples", "8"]
        words += ["--warmup", f"{warmup}s", *options.split()]
        before = self._totals()
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode not in (0, 3):  # 3: some calls were refused.
            sys.exit(f"canopy-load {options} ended with status {done.returncode}:\n{done.stderr}")
        cpu, items, batches = (b - a for a, b in zip(before, self._totals(), strict=True))
        run = json.loads(done.stdout)
        latency = run["latency_ms"] or {}
        return {
            "per_second": run["per_second"],
            "p50_ms": latency.get("p50"),
            "p99_ms": latency.get("p99"),
            "server_cpu_us_per_item": 1e6 * cpu / max(items, 1),
            "mean_batch": items / max(batches, 1),
            "peak_resident_mib": self.peak_mib(),
            "failures": {code: failure["items"] for code, failure in run["failures"].items()},
        }

    def measure(self, options: str) -> Result:
        """Reports the run with the median rate."""
        runs = [self.load(options) for _ in range(self.bench.args.repeat)]
        median = sorted(runs, key=lambda run: run["per_second"])[len(runs) // 2]
        self.bench.report(f"  {options}", median)
        return median

    def build_cache(self, *keys: str) -> None:
        """Signs with each key, and waits until no more cache batches run."""
        start = time.monotonic()
        self.load(f"--concurrency {len(keys) * 4} --key {','.join(keys)}", seconds=0.1, warmup=0)
        before = -1.0
        while (now := self.metric("batch_size_count", 'operation="cache"')) != before:
            before = now
            time.sleep(0.5)
        self.bench.report("  cache built", {"seconds": time.monotonic() - start})

    def _totals(self) -> tuple[float, float, float]:
        def work(name: str) -> float:
            return sum(self.metric(name, f'operation="{o}"') for o in ("sign", "verify"))

        return self.cpu_seconds(), work("batch_size_sum"), work("batch_size_count")


def table(bench: Bench) -> None:
    """SHA2-128f with its cache built, in one and two passes, with and without TLS."""
    data = bench.new_data()
    for passes in (1, 2):
        for tls in (False, True):
            with bench.serve(data, f"--passes {passes}", tls) as server:
                server.build_cache("default")
                server.measure(BATCH)
                server.measure(UNARY)
                if tls:
                    continue
                server.measure("--concurrency 1 --connections 1")
                server.measure("--rate 50000")
                cpu = server.cpu_seconds()
                time.sleep(3)
                bench.report("  idle", {"percent_of_a_core": (server.cpu_seconds() - cpu) / 0.03})


def overload(bench: Bench) -> None:
    """SHA2-256s at ten times its capacity, and beside single calls; the largest requests."""
    data = bench.new_data("keygen slow --parameter-set SHA2-256s")
    (data / "other").write_text(bench.canopyd(data, "token other --keys default"))
    with bench.serve(data, "--cache-size-per-key 64MiB") as server:
        server.build_cache("default", "slow")
        capacity = server.measure(f"{BATCH} --key slow --concurrency 4")["per_second"]
        flood = f"--key slow --rate {10 * capacity:.0f} --timeout 1s --concurrency 30000"
        bench.report("  ten times that", server.load(flood, seconds=2, warmup=1))
        with ThreadPoolExecutor() as pool:
            bulk = pool.submit(server.load, f"{BATCH} --key slow --batch 1000 --concurrency 2", 4)
            time.sleep(0.5)
            single = server.load(f"--rate 300 --token-file {data / 'other'}", seconds=3)
            bench.report("  single SHA2-128f calls", single)
            bench.report("  beside this bulk job", bulk.result())
        server.measure("--message-size 16MiB --concurrency 200")
        server.measure(f"{BATCH} --message-size 15MiB --batch 2 --concurrency 100")


def sign_with_every_key(address: str, data: Path) -> Result:
    import grpc  # Only this suite needs Canopy's Python package.
    from canopy.v1 import signer_pb2 as pb

    auth = (("authorization", f"Bearer {(data / 'token').read_text().strip()}"),)
    names = [path.stem for path in (data / "keys").iterdir()]
    with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(128) as pool:

        def call(method: str, request: pb.SignRequest | pb.VerifyRequest) -> bytes:
            send: Any = channel.unary_unary(f"/canopy.v1.SignerService/{method}")
            return bytes(send(request.SerializeToString(), metadata=auth))

        def signs(name: str) -> bool:
            payload = pb.Payload(message=name.encode())
            signed = pb.SignResponse.FromString(
                call("Sign", pb.SignRequest(key=name, payload=payload))
            )
            check = pb.VerifyRequest(key=name, payload=payload, signature=signed.signature)
            return pb.VerifyResponse.FromString(call("Verify", check)).valid

        start = time.monotonic()
        valid = sum(pool.map(signs, names))
        return {"keys": len(names), "valid": valid, "seconds": time.monotonic() - start}


def keys(bench: Bench) -> None:
    """10,000 keys of all sets, and two engines on one device."""
    commands = [f"keygen {name} --parameter-set {name} --count 834" for name in SETS]
    data = bench.new_data(*commands)
    with bench.serve(data) as server:
        bench.report("  each key signs", sign_with_every_key(server.client[-1], data))
    with bench.serve(bench.new_data(), "--devices 0,0 --cache-size 64MiB") as server:
        server.build_cache("default")
        server.measure(BATCH)
        devices = ("gpu0", "gpu0.1")
        bench.report("  signed", {d: server.metric("signatures_total", f'"{d}"') for d in devices})


def breadth(bench: Bench) -> None:
    """Message sizes, batch sizes, key counts, mixed sets, verifying and the audit log."""
    commands = [f"keygen {name} --parameter-set {name}" for name in SETS]
    data = bench.new_data("keygen k --count 100", *commands)
    hundred = ",".join(f"k-{i}" for i in range(1, 101))
    with bench.serve(data, "--cache-size 0") as server:
        for options in (
            BATCH,
            *(f"{BATCH} --message-size {size}" for size in ("0", "1KiB", "64KiB")),
            "--message-size 16MiB --concurrency 32",
            f"{BATCH} --batch 3 --concurrency 512",
            f"{BATCH} --batch 77 --concurrency 64",
            f"{BATCH} --batch 5000 --concurrency 1",
            f"{BATCH} --batch 5000 --concurrency 4",
            f"{BATCH} --key {hundred}",
            f"--key {','.join(SETS)} --concurrency 512",
            "--rpc verify --concurrency 1 --connections 1",
            "--rpc verify --concurrency 1024",
            "--rpc verify-batch",
        ):
            server.measure(options)
        with ThreadPoolExecutor() as pool:
            large = pool.submit(server.load, "--message-size 16MiB --concurrency 32", 3)
            time.sleep(1)
            bench.report("  small calls", server.load("--rate 500", seconds=1.5))
            bench.report("  beside these 16 MiB ones", large.result())
    with bench.serve(data, f"--cache-size 0 --audit-log {data / 'audit.log'}") as server:
        for options in (BATCH, UNARY, "--concurrency 1 --connections 1"):
            server.measure(options)


SUITES: dict[str, Callable[[Bench], None]] = {
    suite.__name__: suite for suite in (table, overload, keys, breadth)
}


def main() -> None:
    about = "\n".join(f"  {name:10}{suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        description=f"{__doc__}\n{about}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="*", choices=SUITES, help="by default, all")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the programs' folder")
    parser.add_argument("--seconds", type=float, default=2, help="the length of a run")
    parser.add_argument("--repeat", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--serve-options", default="", help="more options for every server")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.suites or SUITES:
            SUITES[name](Bench(args, Path(scratch)))


if __name__ == "__main__":
    main()
