"""How `canopyd serve` takes its options, and how it refuses to start."""

import re
import socket

import pytest
from harness import ROOT, Process, http_get, run, wait_until

ANY_PORTS = ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]


def failure(data, *options, env=None):
    """The exit status and the message of a server that does not start."""
    defaults = {"CANOPY_LISTEN": "127.0.0.1:0", "CANOPY_METRICS_LISTEN": "127.0.0.1:0"}
    command = ["serve", "--data", data, *options]
    result = run("canopyd", *command, env=defaults | (env or {}), check=False, timeout=120)
    return result.returncode, result.stderr


def test_a_flag_beats_a_variable_which_beats_the_file(start_server, tmp_path):
    config = tmp_path / "canopy.toml"
    config.write_bytes(b'\xef\xbb\xbfcpu-threads = 3\r\npasses = 1\r\nmax-queue-delay = "1s"')
    variables = {"CANOPY_CONFIG": config, "CANOPY_CPU_THREADS": 4}
    for options, env, threads in (
        (["--config", config], {}, 3),
        ([], variables, 4),
        (["--cpu-threads", 5], variables, 5),
    ):
        server = start_server(*options, env=env)
        assert f"{threads} threads" in server.log()
        assert server.metric("canopy_build_info", passes=1) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("passes", "3"),
        ("backend", "tpu"),
        ("max-queue-delay", "5"),
        ("max-connection-age", "481h"),
        ("cache-size", "-1"),
        ("max-message-size", "lots"),
        ("devices", "a"),
    ],
)
def test_a_bad_value_is_an_error_wherever_it_comes_from(data, tmp_path, name, value):
    config = tmp_path / "canopy.toml"
    config.write_text(f'{name} = "{value}"\n')
    variable = "CANOPY_" + name.upper().replace("-", "_")
    for status, message in (
        failure(data, f"--{name}={value}"),
        failure(data, env={variable: value}),
        failure(data, "--config", config),
    ):
        assert status == 2 and name in message


def test_a_misspelt_or_missing_config_file_is_an_error(data, tmp_path):
    config = tmp_path / "canopy.toml"
    assert "canopy.toml" in failure(data, "--config", config)[1]
    config.write_text("pases = 1\n")
    status, message = failure(data, "--config", config)
    assert status == 2 and "pases" in message


def test_the_manual_lists_every_option_and_metric(server):
    manual = (ROOT / "docs/configuration.md").read_text()
    options = set(re.findall(r"^\s+(--[a-z-]+)", run("canopyd", "serve", "--help").stdout, re.M))
    assert options - {"--help"} == set(re.findall(r"`(--[a-z-]+)", manual))
    exported = set(re.findall(r"^# TYPE (\w+)", server.metrics_text(), re.M))
    assert len(exported) > 15
    assert exported <= set(re.findall(r"`(canopy_\w+)`", manual))


def test_port_zero_is_logged_as_bound(data, tmp_path):
    command = ["canopyd", "serve", "--data", data, *ANY_PORTS]
    with Process(command, tmp_path / "log") as server:
        wait_until(lambda: "to sign a file" in server.log(), "the server")
        log = server.log()
        metrics = re.search(r"metrics on (\S+)", log)[1]
        assert http_get(f"http://{metrics}/readyz") == "ok\n"
        socket.create_connection(re.search(r"listening on (\S+):(\d+)", log).groups()).close()
        assert re.search(r"signing on \w+ \(.+\), as --backend is auto and .+", log)


def test_a_port_in_use_is_an_error(server):
    for option, address in (
        ("--listen", server.address),
        ("--metrics-listen", server.metrics_address),
    ):
        status, message = failure(server.data, option, address)
        assert status == 1 and f"cannot listen on {address}" in message and option in message


def test_the_gpu_backend_without_a_gpu_is_an_error(data):
    status, message = failure(data, "--backend", "gpu", env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert status == 1 and "no GPU is usable" in message


@pytest.mark.parametrize("address", ["50051", ":50051", "::1:50051", "127.0.0.1:65536"])
def test_an_address_needs_a_host_and_a_port(data, address):
    status, message = failure(data, "--listen", address)
    assert status == 1 and "HOST:PORT" in message


def test_serve_makes_no_key(tmp_path):
    status, message = failure(tmp_path / "new")
    assert status == 1 and "canopyd init" in message
    assert not (tmp_path / "new").exists()
