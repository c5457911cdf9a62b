"""deploy/compose.yaml. Its services' commands run as plain processes, without containers."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.deploy.analyses import METHODS, assert_tables_equal, run_analysis
from tests.deploy.containers import Container, get_memory_limit, start_deployment
from tests.deploy.scripts import DEPLOY_DIRECTORY
from tests.deploy.tls import assert_ports_require_certificate
from tests.support.processes import require_program

WORKER_SECRET = "for the workers"


@pytest.fixture(scope="module")
def compose_config(certificate_directory, tmp_path_factory):
    """compose.yaml, as resolved by `docker-compose config`."""
    env = {
        "TSDE_USER": "1000:1000",
        "TSDE_CERTIFICATES": str(certificate_directory),
        "TSDE_SHARED": str(tmp_path_factory.getbasetemp()),
        "AWS_SECRET_ACCESS_KEY": WORKER_SECRET,
    }
    program = require_program("docker-compose")
    command = [program, "-f", DEPLOY_DIRECTORY / "compose.yaml", "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env=env))


def build_container(compose_config, service_name):
    service = compose_config["services"][service_name]
    secret_names = [secret["source"] for secret in service["secrets"]]
    return Container(
        service["command"],
        {name: value for name, value in service["environment"].items() if value},
        {f"/run/secrets/{name}": compose_config["secrets"][name]["file"] for name in secret_names},
    )


@pytest.fixture(scope="module")
def deployment(compose_config, certificate_directory, tmp_path_factory):
    containers = [build_container(compose_config, name) for name in ("scheduler", "worker")]
    log_directory = tmp_path_factory.mktemp("compose")
    with start_deployment(log_directory, certificate_directory, *containers) as deployment:
        yield deployment


def test_one_port_is_published_and_only_workers_get_credentials(compose_config):
    scheduler = compose_config["services"]["scheduler"]
    worker = compose_config["services"]["worker"]
    published_ports = [(port["host_ip"], port["target"]) for port in scheduler["ports"]]
    assert published_ports == [("127.0.0.1", 8786)]
    assert "ports" not in worker
    assert WORKER_SECRET in worker["environment"].values()
    assert WORKER_SECRET not in json.dumps(scheduler)
    assert (Path(scheduler["build"]["context"]) / scheduler["build"]["dockerfile"]).is_file()


def test_worker_memory_limit_equals_container_limit(compose_config, monkeypatch):
    command = compose_config["services"]["worker"]["command"]
    assert get_memory_limit(command, 8 * 2**30, monkeypatch) == 8 * 2**30


def test_ports_require_a_certificate(deployment, certificate_directory, untrusted_directory):
    assert_ports_require_certificate(
        deployment.client, deployment.pids, certificate_directory, untrusted_directory
    )


def test_tables_equal_local_run(deployment, local_run_directory, certificate_directory, tmp_path):
    env = {"DASK_CONFIG": str(certificate_directory / "client.yaml")}
    options = "--scheduler", deployment.address
    for method in METHODS:
        run_analysis(method, local_run_directory, tmp_path, *options, env=env)
    assert_tables_equal(local_run_directory, tmp_path, lambda path: Path(path).read_bytes())
