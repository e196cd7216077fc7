"""The Helm chart, against a real kube-apiserver, and canopyd run as its pod would be."""

import contextlib
import json
import re
import shutil
import ssl
import urllib.error
import urllib.request

import pytest
import yaml
from harness import ROOT, Process, assert_openssl_verifies, free_port, make_certificate, run
from sandbox import IMAGE, IMAGE_ENV, Sandbox

CHART = ROOT / "deploy/helm/canopy"
IMAGE_NAME = "--set=image.repository=canopy"
EVERYTHING = [
    "--set=autoscaling.enabled=true,monitoring.enabled=true,monitoring.labels.release=stack",
    "--set=auditLog=true,secrets.keys={canopy-keys,more-keys}",
    "--set=secrets.clientCa=canopy-ca,secrets.passphrase=canopy-passphrase",
]


def render(*options):
    output = run("helm", "template", "canopy", CHART, "-n", "signing", IMAGE_NAME, *options).stdout
    return {item["kind"]: item for item in yaml.safe_load_all(output) if item}


class Cluster:
    """The API server alone: it stores and admits objects, and runs nothing."""

    def __init__(self, port, certificate, token):
        self.url = f"https://127.0.0.1:{port}"
        self.helm_options = ["--kube-apiserver", self.url, "--kube-token", token]
        self.helm_options += ["--kube-ca-file", certificate, "--kubeconfig", "/dev/null"]
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)

    def call(self, path, body=None):
        content = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.url + path, content, self._headers)
        with self._opener.open(request, timeout=60) as response:
            return response.read().decode()

    def add_monitoring_kind(self, kind):
        """Declares one of the Prometheus Operator's kinds, without that project's schema."""
        group, plural = "monitoring.coreos.com", kind.lower() + "s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{**version, "schema": {"openAPIV3Schema": schema}}]
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    certificate, key = make_certificate(folder)
    (folder / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "accounts.key")
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    etcd = ["etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
    etcd += [f"--initial-cluster=default={peer}"]
    apiserver = [
        "kube-apiserver",
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-account-issuer=https://localhost",
        "--token-auth-file=tokens.csv",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ]
    cluster = Cluster(port, certificate, "test-token")
    with contextlib.ExitStack() as running:
        running.enter_context(Process(etcd, folder / "etcd.log", cwd=folder))
        process = running.enter_context(Process(apiserver, folder / "apiserver.log", cwd=folder))
        process.wait_for(lambda: cluster.call("/readyz"), "kube-apiserver")
        cluster.add_monitoring_kind("ServiceMonitor")
        cluster.add_monitoring_kind("PrometheusRule")
        kinds = "/apis/monitoring.coreos.com/v1"
        process.wait_for(lambda: len(json.loads(cluster.call(kinds))["resources"]) == 2, kinds)
        yield cluster


@pytest.mark.parametrize(
    ("namespace", "options"),
    [("default-values", []), ("everything", EVERYTHING), ("no-gpu", ["--set=backend=cpu"])],
)
def test_a_restricted_namespace_accepts_the_chart_and_its_pod(cluster, namespace, options):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
    cluster.call("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})
    core = f"/api/v1/namespaces/{namespace}"
    cluster.call(f"{core}/serviceaccounts", {"metadata": {"name": "default"}})

    install = ["install", "canopy", CHART, "-n", namespace, IMAGE_NAME, *options]
    assert "Warning" not in run("helm", *install, *cluster.helm_options).stderr

    stored = json.loads(cluster.call(f"/apis/apps/v1/namespaces/{namespace}/deployments/canopy"))
    pod = stored["spec"]["template"]
    pod["metadata"]["name"] = "canopy"
    cluster.call(f"{core}/pods", pod)

    # The namespace does enforce the level.
    pod["metadata"]["name"] = "root"
    pod["spec"]["securityContext"] = {}
    with pytest.raises(urllib.error.HTTPError) as refusal:
        cluster.call(f"{core}/pods", pod)
    assert b"violates PodSecurity" in refusal.value.read()


def test_the_defaults_take_a_gpu_and_update_without_a_spare_one():
    objects = render()
    deployment = objects["Deployment"]["spec"]
    pod = deployment["template"]["spec"]
    assert "--backend=gpu" in pod["containers"][0]["args"]
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert pod["nodeSelector"] and pod["tolerations"]
    assert deployment["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert objects["Service"]["spec"]["clusterIP"] == "None"
    assert "nvidia" not in json.dumps(render("--set=backend=cpu")["Deployment"])


def test_every_object_selects_the_pods_and_the_alerts_select_the_release():
    objects = render(*EVERYTHING)
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert objects["Service"]["spec"]["selector"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert objects["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"] == labels
    monitored = objects["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert monitored.items() <= objects["Service"]["metadata"]["labels"].items()
    assert "replicas" not in objects["Deployment"]["spec"]
    for rule in objects["PrometheusRule"]["spec"]["groups"][0]["rules"]:
        for matchers in re.findall(r"\{(.*?)\}", rule["expr"]):
            assert matchers.startswith('job="canopy", namespace="signing"')
    dashboard = json.loads(objects["ConfigMap"]["data"]["canopy.json"])
    assert dashboard == json.loads((CHART / "files/dashboard.json").read_text())


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--set=backend=auto", "backend"),
        ("--set=passes=3", "passes"),
        ("--set=replica=3", "replica"),
        ("--set=secrets.tls=", "tls"),
        ("--set=image.repository=", "image.repository"),
        ("--set-json=networkPolicy.clients=[]", "clients"),
    ],
)
def test_bad_values_are_refused_by_name(option, named):
    result = run("helm", "template", "canopy", CHART, IMAGE_NAME, option, check=False)
    assert result.returncode != 0 and named in result.stderr


def lay_out_volume(folder, volume, secrets):
    """Lays out a projected volume as the kubelet does: links through ..data to a dated folder."""
    contents = folder / "..2027_01_01"
    contents.mkdir(parents=True)
    (folder / "..data").symlink_to(contents.name)
    for source in volume["projected"]["sources"]:
        for file in secrets[source["secret"]["name"]]:
            shutil.copyfile(file, contents / file.name)
            (contents / file.name).chmod(volume["projected"]["defaultMode"])
            (folder / file.name).symlink_to(f"..data/{file.name}")
    return folder


@pytest.mark.parametrize("options", [[], EVERYTHING], ids=["default-values", "everything"])
def test_canopyd_signs_with_the_pods_arguments_files_and_probes(options, data, tmp_path):
    work = tmp_path / "work"
    certificate, key = make_certificate(work, "canopy.signing.svc")
    (work / "token").write_text(run("canopyd", "token", "app", "--keys=*", "--data", data).stdout)
    (work / "passphrase").write_text("correct horse\n")
    (work / "message").write_text("release 1.0")
    shutil.copyfile(certificate, work / "ca.crt")
    encrypt = ["-aes256", "-pass", f"file:{work / 'passphrase'}", "-out", work / "locked.pem"]
    run("openssl", "genpkey", "-algorithm", "SLH-DSA-SHA2-128f", *encrypt)
    secrets = {
        "canopy-keys": [data / "keys/default.pem"],
        "more-keys": [work / "locked.pem"],
        "canopy-callers": [data / "callers.yaml"],
        "canopy-tls": [certificate, key],
        "canopy-ca": [work / "ca.crt"],
        "canopy-passphrase": [work / "passphrase"],
    }

    pod = render("--set=backend=cpu", *options)["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    volumes = {v["name"]: lay_out_volume(tmp_path / v["name"], v, secrets) for v in pod["volumes"]}
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}

    with Sandbox(
        tmp_path, read_only=IMAGE | mounts, writable={"/scratch": work}, env=IMAGE_ENV
    ) as box:

        def passes(probe):
            request = container[probe]["httpGet"]
            # 127.0.0.2 stands for the pod's address: a server bound to 127.0.0.1 would miss it.
            return (
                box.get(f"http://127.0.0.2:{ports[request['port']]}{request['path']}") is not None
            )

        canopyd = box.start("canopyd", "canopyd", *container["args"])
        canopyd.wait_for(lambda: passes("startupProbe"), "the start-up probe")
        assert passes("readinessProbe") and passes("livenessProbe")

        client = [f"--server=127.0.0.2:{ports['grpc']}", "--server-name=canopy.signing.svc"]
        client += ["--ca=/scratch/tls.crt", "--token-file=/scratch/token"]
        client += ["--key=locked"] if options else []
        box.run("canopy", "sign", "/scratch/message", *client)
        (work / "public.pem").write_text(box.run("canopy", "pubkey", *client).stdout)
        assert_openssl_verifies(work / "public.pem", work / "message", work / "message.sig")
        assert ('"app"' in canopyd.log()) == bool(options), "the audit log goes to standard output"

        canopyd.process.terminate()
        canopyd.wait_for(lambda: not passes("readinessProbe"), "the pod to turn unready")
        assert canopyd.process.wait(pod["terminationGracePeriodSeconds"]) == 0
