"""What `docker compose config` renders, run in a sandbox in place of a Docker engine."""

import json
import re
from pathlib import Path

import yaml
from harness import ROOT, assert_openssl_verifies, program, run
from sandbox import IMAGE, IMAGE_ENV, Sandbox


def render(*files):
    options = [f"--file={ROOT / file}" for file in ["docker-compose.yml", *files]]
    command = ["docker-compose", *options, "--profile=load", "config", "--format=json"]
    return json.loads(run(*command, env={"LOAD_DURATION": "2s"}).stdout)["services"]


def dockerfile_command(instruction):
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    return json.loads(re.search(rf"^{instruction} .*?(\[.*\])$", text, re.MULTILINE)[1])


def command_of(service):
    return (service["entrypoint"] or dockerfile_command("ENTRYPOINT")) + (service["command"] or [])


def sandbox_for(tmp_path, *services):
    """One sandbox with the mounts of all these services, in which their names are loopback."""
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost\n127.0.0.2 signer prometheus\n")
    read_only, writable = IMAGE | {"/etc/hosts": hosts}, {}
    for mount in (mount for service in services for mount in service["volumes"]):
        source = tmp_path / mount["source"]
        if mount["type"] == "volume":
            source.mkdir(exist_ok=True)
        (read_only if mount.get("read_only") else writable)[mount["target"]] = source
    return Sandbox(tmp_path, read_only=read_only, writable=writable, env=IMAGE_ENV)


def test_the_services_start_sign_take_load_and_are_scraped(tmp_path):
    services = render()
    signer, load, prometheus = services["signer"], services["load"], services["prometheus"]
    with sandbox_for(tmp_path, services["init"]) as box:
        box.run(*command_of(services["init"]))
        first = {file: file.read_bytes() for file in tmp_path.glob("data/**/*") if file.is_file()}
        box.run(*command_of(services["init"]))
        assert first == {file: file.read_bytes() for file in first}

    with sandbox_for(tmp_path, signer, load, prometheus) as box:
        env = signer["environment"]
        canopyd = box.start("signer", *command_of(signer), env=env)
        scraper = box.start("prometheus", program("prometheus"), *prometheus["command"])
        health = dockerfile_command("HEALTHCHECK")
        canopyd.wait_for(lambda: box.run(*health, check=False).returncode == 0, "health")

        # As docs/operations.md has it.
        (tmp_path / "message").write_bytes(b"release 1.0")
        signed = box.run("canopy", "sign", "-", env=env, input=b"release 1.0", text=False)
        (tmp_path / "message.sig").write_bytes(signed.stdout)
        (tmp_path / "public.pem").write_text(box.run("canopy", "pubkey", env=env).stdout)
        assert_openssl_verifies(*(tmp_path / f for f in ["public.pem", "message", "message.sig"]))

        assert " 0 wrong" in box.run(*command_of(load)).stdout

        source = yaml.safe_load((ROOT / "deploy/compose/grafana-datasource.yml").read_text())
        api = source["datasources"][0]["url"] + "/api/v1"
        query = f"{api}/query?query=canopy_signatures_total>0"
        scraper.wait_for(lambda: '"job":"canopy"' in (box.get(query) or ""), query)
        assert "CanopyDown" in box.get(f"{api}/rules")
        assert canopyd.stop() == 0


def test_ports_are_on_loopback_and_every_mounted_file_exists():
    for service in render().values():
        assert service["read_only"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert not re.search(
            "password|token", json.dumps(service.get("environment")), re.IGNORECASE
        )
        assert all(Path(v["source"]).is_file() for v in service["volumes"] if v["type"] == "bind")


def test_the_override_adds_the_gpus_and_insists_on_them():
    signer = render("deploy/compose/gpu.yml")["signer"]
    assert signer["environment"]["CANOPY_BACKEND"] == "gpu"
    assert signer["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
