"""A SeaweedFS S3 server on loopback, with one bucket."""

import json
import secrets

import s3fs

from tests.support.processes import find_free_ports, require_program, wait_until


class S3Server:
    """A running server. Subprocesses connect with `env`, and tests with the s3fs `files`."""

    bucket = "s3://lab"

    def __init__(self, processes):
        self.processes = processes
        self.key = f"KEY{secrets.token_hex(8)}"
        self.secret = secrets.token_hex(20)
        port_options = [
            f"{component}.port{suffix}"
            for component in ("s3", "master", "volume", "filer")
            for suffix in ("", ".grpc")
        ]
        self.ports = dict(zip(port_options, find_free_ports(len(port_options)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.files = s3fs.S3FileSystem(
            key=self.key, secret=self.secret, endpoint_url=self.endpoint, use_listings_cache=False
        )
        self.start()

    def start(self):
        """Start the server, or restart it after a kill with the same endpoint and objects."""
        directory = self.processes.directory / "s3"
        directory.mkdir(exist_ok=True)
        identity = {
            "name": "lab",
            "credentials": [{"accessKey": self.key, "secretKey": self.secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.process = self.processes.start(
            "seaweedfs",
            *(require_program("weed"), "server", f"-dir={directory}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-s3", f"-s3.config={directory / 's3.json'}", "-s3.port.iceberg=0"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=0"),
            *(f"-{name}={port}" for name, port in self.ports.items()),
        )
        wait_until(self._is_writable)

    def _is_writable(self):
        try:
            if not self.files.exists(self.bucket):
                self.files.mkdir(self.bucket)
            # The first write succeeds early. Later ones block during the master's 15 s warm-up.
            for name in "probe-1", "probe-2":
                self.files.pipe_file(f"{self.bucket}/{name}", b"yes")
        except Exception:
            return False
        return True
