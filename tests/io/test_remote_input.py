"""Input at an s3:// URL, from a mock server on the loopback interface."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.tiny_study import build_counts, build_sheet

COUNTS_CSV = build_counts().to_csv().encode()


class PublicBucketHandler(BaseHTTPRequestHandler):
    """Serves COUNTS_CSV to unsigned requests, and denies signed ones."""

    def do_HEAD(self):
        is_signed = "Authorization" in self.headers
        body = b"<Error><Code>AccessDenied</Code></Error>" if is_signed else COUNTS_CSV
        self.send_response(403 if is_signed else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def run_import(write_file, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), PublicBucketHandler)
    threading.Thread(target=server.serve_forever).start()
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    environment |= {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
        "NO_PROXY": "127.0.0.1",
    }
    input_paths = [
        "s3://bucket/counts.csv",
        write_file("samples.csv", build_sheet().to_csv(index=False)),
    ]

    def run_command(**variables):
        command = [sys.executable, "-m", "tsde", "import", *input_paths, "--out", "run"]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True)

    yield run_command
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    "credentials", [{}, {"AWS_ACCESS_KEY_ID": "wrong", "AWS_SECRET_ACCESS_KEY": "wrong"}]
)
def test_missing_or_wrong_credentials_give_access_error(run_import, credentials):
    result = run_import(**credentials)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "s3://bucket/counts.csv: access is denied" in result.stderr
    assert "FSSPEC_S3_ANON=true" in result.stderr


def test_fsspec_s3_anon_reads_public_bucket(run_import):
    result = run_import(FSSPEC_S3_ANON="true")
    assert result.returncode == 0, result.stderr
