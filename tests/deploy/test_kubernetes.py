"""deploy/kubernetes. The commands of the operator's pods run as plain processes."""

import asyncio
import json
import logging
import re
import runpy
from importlib import resources
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import jsonschema
import kubernetes_validate
import pytest
import yaml
from dask.utils import parse_bytes

from tests.deploy.analyses import METHODS, assert_tables_equal, run_analysis
from tests.deploy.containers import Container, get_memory_limit, start_deployment
from tests.deploy.scripts import DEPLOY_DIRECTORY, read_yaml, run_certificates_command
from tests.deploy.tls import assert_ports_require_certificate, use_tls_config
from tests.support.processes import wait_until

KUBERNETES_DIRECTORY = DEPLOY_DIRECTORY / "kubernetes"


@pytest.fixture(scope="module")
def manifests():
    return list(yaml.safe_load_all((KUBERNETES_DIRECTORY / "cluster.yaml").read_text()))


@pytest.fixture(scope="module")
def controller():
    """The Dask operator's controller module."""
    from dask_kubernetes.operator.controller import controller

    return controller


def select_manifests(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


@pytest.fixture(scope="module")
def generated_manifests(controller, manifests):
    """The operator's output: the scheduler's Deployment and Service, and two worker Deployments."""
    [cluster] = select_manifests(manifests, "DaskCluster")
    name = cluster["metadata"]["name"]
    namespace = cluster["metadata"]["namespace"]
    scheduler = cluster["spec"]["scheduler"]
    worker_deployments = [
        controller.build_worker_deployment_spec(
            f"{name}-default", namespace, name, suffix, cluster["spec"]["worker"]["spec"], {}, {}
        )
        for suffix in "ab"
    ]
    return [
        controller.build_scheduler_deployment_spec(name, scheduler["spec"], {}, {}),
        controller.build_scheduler_service_spec(name, scheduler["service"], {}, {}),
        *worker_deployments,
    ]


def build_container(pod_spec, certificate_directory, s3):
    """Return a pod's Container. The Secret tsde-ROLE-tls holds ROLE.yaml, as in docs/deploy.md."""
    [container] = pod_spec["containers"]
    mount_paths = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    mounted_files = {}
    for volume in pod_spec["volumes"]:
        if "secret" in volume:
            role = re.fullmatch(r"tsde-(\w+)-tls", volume["secret"]["secretName"])[1]
            container_path = f"{mount_paths[volume['name']]}/{role}.yaml"
            mounted_files[container_path] = certificate_directory / f"{role}.yaml"
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    env_by_secret = {"tsde-s3": s3.env}
    for source in container.get("envFrom", []):
        env |= env_by_secret[source["secretRef"]["name"]]
    return Container(container["command"], env, mounted_files)


@pytest.fixture(scope="module")
def deployment(generated_manifests, certificate_directory, s3, tmp_path_factory):
    containers = [
        build_container(manifest["spec"]["template"]["spec"], certificate_directory, s3)
        for manifest in select_manifests(generated_manifests, "Deployment")
    ]
    log_directory = tmp_path_factory.mktemp("kubernetes")
    with start_deployment(log_directory, certificate_directory, *containers) as deployment:
        yield deployment


def test_manifests_match_their_schemas(manifests, generated_manifests):
    chart = resources.files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator"
    for manifest in [*manifests, *generated_manifests]:
        if manifest["kind"].startswith("Dask"):
            resource_definition = read_yaml(chart / "crds" / f"{manifest['kind'].lower()}.yaml")
            [version] = resource_definition["spec"]["versions"]
            jsonschema.validate(manifest, version["schema"]["openAPIV3Schema"])
        else:
            kubernetes_validate.validate(manifest, "1.33", strict=True)
    helm_values = read_yaml(KUBERNETES_DIRECTORY / "operator-values.yaml")
    assert helm_values.keys() <= read_yaml(chart / "values.yaml").keys()


def test_selectors_match_generated_pods(manifests, generated_manifests):
    scheduler, service, worker, _ = generated_manifests

    def select_pods(labels):
        pods = (scheduler, worker)
        return [pod for pod in pods if labels.items() <= pod["metadata"]["labels"].items()]

    assert select_pods(service["spec"]["selector"]) == [scheduler]
    pods_by_policy = {
        policy["metadata"]["name"]: select_pods(policy["spec"]["podSelector"]["matchLabels"])
        for policy in select_manifests(manifests, "NetworkPolicy")
    }
    assert pods_by_policy == {"tsde-members": [scheduler, worker], "tsde-clients": [scheduler]}
    assert "tsde-s3" in json.dumps(worker)
    assert "tsde-s3" not in json.dumps(scheduler)


def test_worker_memory_limit_equals_container_limit(generated_manifests, monkeypatch):
    [container] = generated_manifests[-1]["spec"]["template"]["spec"]["containers"]
    expected = parse_bytes(container["resources"]["limits"]["memory"])
    for available_bytes in expected, 256 * 2**30:  # with and without a readable cgroup
        assert get_memory_limit(container["command"], available_bytes, monkeypatch) == expected


def test_ports_require_a_certificate(deployment, certificate_directory, untrusted_directory):
    assert_ports_require_certificate(
        deployment.client, deployment.pids, certificate_directory, untrusted_directory
    )


def mock_kubernetes_api(monkeypatch, controller, generated_manifests, scheduler_address):
    """Mock the controller's API calls.

    Returns the mock DaskWorkerGroup, and a list that receives the names of deleted Deployments.
    """
    _, service, *workers = generated_manifests
    worker_group = AsyncMock(replicas=2)
    deleted_names = []

    async def get_scheduler_address(name, namespace, port_name="tcp-comm", **_):
        assert name == service["metadata"]["name"]
        assert port_name in [port["name"] for port in service["spec"]["ports"]]
        return scheduler_address.replace("tls://", "tcp://")

    async def iterate_deployments(*_, **__):
        for worker in workers:
            yield worker

    async def get_deployment(name, namespace):
        return Mock(delete=AsyncMock(side_effect=lambda: deleted_names.append(name)))

    mocks = {
        "get_scheduler_address": get_scheduler_address,
        "kr8s": Mock(**{"asyncio.get": iterate_deployments}),
        "Deployment": get_deployment,
        "Pod": AsyncMock(),
        "DaskWorkerGroup": AsyncMock(**{"get.return_value": worker_group}),
        "DaskAutoscaler": AsyncMock(**{"get.return_value": AsyncMock(annotations={})}),
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(controller, name, mock)
    return worker_group, deleted_names


def test_operator_handlers_scale_over_tls(
    deployment, controller, manifests, generated_manifests, certificate_directory, monkeypatch
):
    client = deployment.client
    [autoscaler] = select_manifests(manifests, "DaskAutoscaler")
    worker_group, deleted_names = mock_kubernetes_api(
        monkeypatch, controller, generated_manifests, deployment.address
    )
    # Make monkeypatch restore the functions that operator_tls.py replaces.
    for name in ("get_desired_workers", "retire_workers"):
        monkeypatch.setattr(controller, name, getattr(controller, name))
    helm_values = read_yaml(KUBERNETES_DIRECTORY / "operator-values.yaml")
    env = {variable["name"]: variable["value"] for variable in helm_values["extraEnv"]}
    monkeypatch.setenv("TSDE_NAMESPACE", env["TSDE_NAMESPACE"])
    runpy.run_path(str(KUBERNETES_DIRECTORY / Path(helm_values["kopfArgs"][-1]).name))

    def run_handler(handler, **arguments):
        with use_tls_config(certificate_directory / Path(env["DASK_CONFIG"]).name):
            asyncio.run(handler(**autoscaler["metadata"], logger=logging.getLogger(), **arguments))

    run_handler(controller.daskautoscaler_adapt, spec=autoscaler["spec"])
    worker_group.scale.assert_awaited_once_with(autoscaler["spec"]["minimum"])

    run_handler(
        controller.daskworkergroup_replica_update,
        spec={"cluster": "tsde", "worker": {}},
        meta=Mock(labels={}, annotations={}),
        new=1,
        body={},
    )
    remaining_names = client.run(lambda dask_worker: dask_worker.name).values()
    _, _, *workers = generated_manifests
    worker_names = [worker["metadata"]["name"] for worker in workers]
    assert len(deleted_names) == 1
    assert sorted([*deleted_names, *remaining_names]) == worker_names

    pending_futures = client.map(abs, range(2000), resources={"absent": 1})
    wait_until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    run_handler(controller.daskautoscaler_adapt, spec=autoscaler["spec"])
    worker_group.scale.assert_awaited_with(autoscaler["spec"]["maximum"])
    client.cancel(pending_futures)


def test_tables_on_s3_equal_local_run(deployment, local_run_directory, certificate_directory, s3):
    assert run_certificates_command("add", certificate_directory, "ada").exit_code == 0
    output_url = f"{s3.bucket}/kubernetes"
    env = s3.env | {"DASK_CONFIG": str(certificate_directory / "ada.yaml")}
    options = "--scheduler", deployment.address
    for method in METHODS:
        run_analysis(method, local_run_directory, output_url, *options, env=env)
    assert_tables_equal(local_run_directory, output_url, s3.files.cat_file)
