"""Heartbeats and stored thresholds on S3."""

import gzip
import os
import socket
import subprocess
import sys

from aiobotocore.client import AioBaseClient

from tests.support.commands import run_command
from tsde.store.directory import Directory
from tsde.store.lease import JobLease
from tsde.store.records import JobStateRecord

# A new process, because fsspec caches a file system with the endpoint that it first read.
WRITE_HEARTBEAT_SCRIPT = """
from tsde.errors import UnreachableError
from tsde.store import directory
from tsde.store.lease import JobLease
from tsde.store.records import JobStateRecord

directory.REQUEST_TIMEOUT_SECONDS = 0.5
try:
    JobLease(directory.Directory("s3://lab/run"))._write_state(".beat", JobStateRecord())
except UnreachableError as error:
    print(error)
"""


def test_heartbeat_is_one_put_request(s3_url, monkeypatch):
    lease = JobLease(Directory(s3_url))
    lease.acquire(None, {}, "node1")
    make_api_call = AioBaseClient._make_api_call
    operations = []

    async def record_api_call(client, operation, parameters):
        operations.append(operation)
        return await make_api_call(client, operation, parameters)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", record_api_call)
    lease.write_heartbeat(JobStateRecord(genes_done=5))
    writes = [name for name in operations if not name.startswith(("Get", "Head", "List"))]
    assert writes == ["PutObject"]
    assert lease.read_state().genes_done == 5


def test_heartbeat_times_out():
    """The server accepts the connection and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = os.environ | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }
        command = [sys.executable, "-c", WRITE_HEARTBEAT_SCRIPT]
        output = subprocess.check_output(command, env=environment, text=True, timeout=60)
    assert "cannot be reached (FSTimeoutError)" in output


def test_thresholds_are_stored(input_files, s3, s3_url):
    run_command("jtk", *input_files, "--out", s3_url, "--fdr", 0.5)
    assert "(q <= 0.5)" in run_command("hits", s3_url)
    run_command("results", s3_url, "--fdr", 0.25)
    table_url = f"{s3_url}/results.csv.gz"
    assert "(q <= 0.25)" in run_command("results", s3_url, "--out", table_url)
    assert gzip.decompress(s3.files.cat_file(table_url)).startswith(b"gene,tau,")
