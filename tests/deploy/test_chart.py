"""The Helm chart, rendered by helm and checked against Kubernetes' schemas and a real server's metrics."""

import json
import re
from contextlib import closing, suppress

import kubernetes_validate
import openai
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from f5serve import __version__
from f5serve.client.http import direct
from f5serve.core.options import OPTIONS
from tests.support.gateway import running_gateway
from tests.support.programs import ROOT, program, run
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

CHART = ROOT / "deploy/helm/f5serve"
EVERYTHING = {
    "model": "/models/my voice.pt",
    "imagePullSecrets": [{"name": "registry"}],
    "triton": {
        "overload": "queue",
        "env": {"F5SERVE_VARIANT": "v0", "F5SERVE_VOICE_CACHE_MB": 1_000_000},
        "steps": 32,
        "cfgStrength": 0,
        "sway": 0,
        "speed": 1.1,
        "envSecret": "hub",
        "modelsClaim": "models",
        "cache": {"existingClaim": "shared-cache"},
        "runtimeClassName": "nvidia",
    },
    "gateway": {
        "replicas": 3,
        "keysSecret": "keys",
        "voices": {"accessMode": "ReadWriteMany", "storageClass": "nfs"},
    },
    "autoscaling": {"enabled": True, "loadPercent": 70},
    "networkPolicy": {"allowFrom": [{"namespaceSelector": {"matchLabels": {"team": "voice"}}}]},
    "monitoring": {"podMonitors": True, "podMonitorLabels": {"release": "prometheus"}, "dashboard": True},
}


def helm_template(values, release="tts", image="example.org/f5serve:1", status=0):
    command = program("helm"), "template", release, CHART, "--values", "-", "--set", f"triton.image={image}"
    return run(*command, input=json.dumps(values), status=status)


def render(values, release="tts"):
    """The objects, by kind and component."""
    objects = filter(None, yaml.safe_load_all(helm_template(values, release).stdout))
    return {(each["kind"], each["metadata"]["labels"]["app.kubernetes.io/component"]): each for each in objects}


def pod(workload):
    return workload["spec"]["template"]["spec"]


def variables(workload):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in pod(workload)["containers"][0]["env"]}


def test_helm_lints_it_and_it_names_this_release():
    run(program("helm"), "lint", "--strict", CHART, "--set", "triton.image=example.org/f5serve:1")
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.parametrize("kubernetes", ["1.27", "1.37"])
@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_every_object_fits_kubernetes_schemas(values, kubernetes):
    objects = [each for (kind, _), each in render(values).items() if kind != "PodMonitor"]  # an operator's own kind
    assert len(objects) >= 8
    for each in objects:
        kubernetes_validate.validate(each, kubernetes, strict=True)


def test_the_schemas_would_catch_a_misspelt_field():
    triton = render({})["StatefulSet", "triton"]
    pod(triton)["containers"][0]["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(triton, "1.37", strict=True)


def test_triton_has_a_gpu_probes_and_time_to_drain():
    triton = render({"triton": {"drainSeconds": 300}})["StatefulSet", "triton"]
    [container] = pod(triton)["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    startup = container["startupProbe"]
    assert startup["httpGet"]["path"] == container["readinessProbe"]["httpGet"]["path"] == "/v2/health/ready"
    assert startup["periodSeconds"] * startup["failureThreshold"] == 7200
    assert variables(triton)["F5SERVE_GRACE"] == "300"
    assert variables(triton)["F5SERVE_DEVICE"] == "cuda"
    assert pod(triton)["terminationGracePeriodSeconds"] > 310


@pytest.mark.parametrize("release", ["tts", "f5serve", "a" * 53])
def test_the_gateway_finds_every_triton_pod_by_one_name(release):
    objects = render({}, release)
    service, triton = objects["Service", "triton"], objects["StatefulSet", "triton"]
    assert variables(objects["Deployment", "gateway"])["F5SERVE_TRITON"] == f"{service['metadata']['name']}:8001"
    assert (service["spec"]["clusterIP"], service["spec"]["selector"]) == (
        "None",
        triton["spec"]["template"]["metadata"]["labels"],
    )
    assert len(triton["metadata"]["name"]) <= 52  # its pods' revision label adds 11, and a label holds 63


def test_pods_get_only_variables_that_their_commands_read(variables_of):
    objects = render(EVERYTHING)
    triton, gateway = variables(objects["StatefulSet", "triton"]), variables(objects["Deployment", "gateway"])
    assert triton.keys() <= variables_of("serve")
    assert gateway.keys() - {"HOME", "HF_HOME"} <= variables_of("gateway")
    assert (triton["F5SERVE_MODEL"], triton["F5SERVE_VOICE_CACHE_MB"]) == ("/models/my voice.pt", "1000000")
    assert gateway["F5SERVE_API_KEYS"] == {"secretKeyRef": {"name": "keys", "key": "keys"}}


def test_request_defaults_are_passed_only_when_set_and_zero_is_set():
    plain, tuned = (variables(render(values)["StatefulSet", "triton"]) for values in ({}, EVERYTHING))
    expected = {"F5SERVE_STEPS": "32", "F5SERVE_CFG_STRENGTH": "0", "F5SERVE_SWAY": "0", "F5SERVE_SPEED": "1.1"}
    expected["F5SERVE_OVERLOAD"] = "queue"
    assert tuned.items() >= expected.items()
    assert not plain.keys() & expected.keys()


def test_the_schema_has_the_servers_ranges():
    triton = json.loads((CHART / "values.schema.json").read_text())["properties"]["triton"]["properties"]
    ranges = [(triton[name]["minimum"], triton[name]["maximum"]) for name in ("steps", "cfgStrength", "sway", "speed")]
    assert ranges == [OPTIONS[name].within for name in ("steps", "cfg_strength", "sway", "speed")]


def test_the_autoscaler_owns_the_replica_count():
    objects = render(EVERYTHING)
    triton, scaler = objects["StatefulSet", "triton"], objects["HorizontalPodAutoscaler", "triton"]
    assert "replicas" not in triton["spec"]
    assert scaler["spec"]["scaleTargetRef"]["name"] == triton["metadata"]["name"]


@pytest.mark.parametrize(
    ("given", "metric", "target"),
    [({"queueDepth": 5}, "f5serve_queue_depth", "5"), ({"loadPercent": 70}, "f5serve_load", "700m")],
)
def test_the_autoscaler_reads_the_load_only_when_asked_to(given, metric, target):
    scaler = render({"autoscaling": {"enabled": True, **given}})["HorizontalPodAutoscaler", "triton"]
    [pods] = (each["pods"] for each in scaler["spec"]["metrics"])
    assert (pods["metric"]["name"], pods["target"]["averageValue"]) == (metric, target)


@pytest.mark.parametrize(
    ("values", "image", "named"),
    [
        ({}, "", "Set triton.image"),
        ({"gateway": {"replicas": 2}}, "image", "ReadWriteMany"),
        ({"triton": {"replica": 2}}, "image", "replica"),
        ({"triton": {"engine": "onnx"}}, "image", "engine"),
        ({"triton": {"steps": 129}}, "image", "128"),
        ({"autoscaling": {"enabled": True, "minReplicas": 9}}, "image", "autoscaling.maxReplicas"),
    ],
)
def test_wrong_values_are_refused_by_name(values, image, named):
    assert named in helm_template(values, image=image, status=1).stderr


def exported(url):
    """The labels of each series name."""
    with direct.open(url) as reply:
        samples = re.sub(r"(?m)^#.*", "", reply.read().decode())  # given its type, the parser would rename a counter
    families = text_string_to_metric_families(samples)
    return {sample.name: set(sample.labels) for family in families for sample in family.samples}


def test_the_dashboard_and_the_autoscaler_read_metrics_that_exist(micro_server, tmp_path):
    objects = render(EVERYTHING)
    dashboard = json.loads(objects["ConfigMap", "dashboard"]["data"]["f5serve.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [
        each["pods"]["metric"]["name"] for each in objects["HorizontalPodAutoscaler", "triton"]["spec"]["metrics"]
    ]
    series = {}

    def gaps():
        """Names that no server exports, and labels that a query groups by and its series lack."""
        series.update(exported(f"http://{micro_server.metrics}/metrics"))
        found = []
        for query in queries:
            grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) - {"pod"}
            names = re.findall(r"f5serve_\w+", query)
            assert names, query
            found += [(name, grouped) for name in names if name not in series or not grouped <= series[name]]
        return found

    with running_gateway(micro_server.grpc, tmp_path) as url:
        with closing(openai.OpenAI(base_url=f"{url}/v1", api_key="none")) as client:
            client.audio.speech.create(model="tts-1", voice="john", input="Hello.", extra_body={"stream": True})
        series.update(exported(f"{url}/metrics"))
    with suppress(AssertionError):
        wait_for(lambda: not gaps(), "Triton to publish", patience=20)
    assert gaps() == []


def test_the_scrapers_secret_is_the_gateways_metrics_key():
    objects = render(EVERYTHING)
    [endpoint] = objects["PodMonitor", "gateway"]["spec"]["podMetricsEndpoints"]
    [gateway] = pod(objects["Deployment", "gateway"])["containers"]
    [given] = [each["valueFrom"]["secretKeyRef"] for each in gateway["env"] if each["name"] == "F5SERVE_METRICS_KEY"]
    assert given == endpoint["authorization"]["credentials"] | {"optional": True}
