"""TLS clients for a test's cluster, and the check that its ports require a certificate."""

import json
import socket
import ssl
from http.client import HTTPConnection

import dask.config
import psutil
from distributed import Client, Security

from tests.deploy.scripts import read_yaml

EXPOSED_HOST = "127.0.0.2"
"""Replaces 0.0.0.0, to distinguish the ports that a manifest exposes from those on 127.0.0.1."""


def read_tls_config(config_path):
    return read_yaml(config_path)["distributed"]["comm"]["tls"]


def use_tls_config(config_path):
    """Return a context manager in which Dask uses the certificates of `config_path`."""
    config_key = "distributed.comm.tls"
    tls_config = dask.config.merge(dask.config.get(config_key), read_tls_config(config_path))
    return dask.config.set({config_key: tls_config})


def connect_client(address, config_path):
    return Client(address, security=_load_security(config_path), timeout=60, set_as_default=False)


def assert_ports_require_certificate(client, pids, certificate_directory, untrusted_directory):
    """Assert that each listening port of `pids` and their descendants is protected.

    A Dask port must accept the client certificate of `certificate_directory`, and reject both no
    certificate and that of `untrusted_directory`. Any other port must be an HTTP server on
    127.0.0.1 that has no routes.
    """
    workers = client.scheduler_info()["workers"]
    nanny_addresses = [worker["nanny"] for worker in workers.values()]
    dask_addresses = [client.scheduler.address, *workers, *nanny_addresses]
    dask_ports = {int(address.rsplit(":", 1)[1]) for address in dask_addresses if address}
    listening_addresses = _find_listening_addresses(pids)
    assert dask_ports <= {address.port for address in listening_addresses}
    for address in listening_addresses:
        if address.port in dask_ports:
            assert address.ip in ("127.0.0.1", EXPOSED_HOST)
            assert _is_connection_accepted(address, certificate_directory / "client.yaml")
            assert not _is_connection_accepted(address, config_path=None)
            assert not _is_connection_accepted(address, untrusted_directory / "client.yaml")
        else:
            assert address.ip == "127.0.0.1"
            connection = HTTPConnection(*address, timeout=60)
            connection.request("GET", "/sitemap.json")
            assert json.load(connection.getresponse())["paths"] == ["/sitemap.json"]
            connection.close()


def _load_security(config_path):
    with use_tls_config(config_path):
        return Security()


def _is_connection_accepted(address, config_path):
    """Return whether Dask sends data to a client with the certificate of `config_path`, if any."""
    if config_path:
        context = _load_security(config_path).get_connection_args("client")["ssl_context"]
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Do not verify the server, so that any rejection comes from the server.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with socket.create_connection(address, timeout=60) as tcp_socket:
        try:
            with context.wrap_socket(tcp_socket) as tls_socket:
                return bool(tls_socket.recv(1))  # TLS 1.3 rejects only after the handshake
        except ssl.SSLError, ConnectionError:
            return False


def _find_listening_addresses(pids):
    processes = set()
    for parent in map(psutil.Process, pids):
        processes |= {parent, *parent.children(recursive=True)}
    return {
        connection.laddr
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
