"""deploy/certificates.py: file modes, key usage and overwrite protection."""

import pytest
from cryptography import x509

from tests.deploy.scripts import run_certificates_command
from tests.deploy.tls import read_tls_config


def test_files_have_mode_600_and_one_distinct_key_each(certificate_directory):
    assert {path.stat().st_mode & 0o777 for path in certificate_directory.iterdir()} == {0o600}
    keys_per_file = [
        {value["key"] for value in read_tls_config(path).values() if isinstance(value, dict)}
        for path in certificate_directory.glob("*.yaml")
    ]
    assert {len(keys) for keys in keys_per_file} == {1}
    all_keys = set.union(*keys_per_file)
    assert len(all_keys) == len(keys_per_file)
    authority_text = (certificate_directory / "authority.pem").read_text()
    assert not any(key in authority_text for key in all_keys)


def test_client_certificate_is_neither_server_nor_authority(certificate_directory):
    pem_text = read_tls_config(certificate_directory / "client.yaml")["client"]["cert"]
    extensions = x509.load_pem_x509_certificate(pem_text.encode()).extensions
    key_usages = extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert list(key_usages) == [x509.ExtendedKeyUsageOID.CLIENT_AUTH]
    assert not extensions.get_extension_for_class(x509.BasicConstraints).value.ca


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (["create"], "never overwritten"),
        (["add", "operator"], "never overwritten"),
        (["add", "../elsewhere"], "letters, digits"),
    ],
)
def test_overwrite_and_path_traversal_are_rejected(
    certificate_directory, command, expected_message
):
    def read_files():
        return {path: path.read_bytes() for path in certificate_directory.iterdir()}

    original_files = read_files()
    result = run_certificates_command(command[0], certificate_directory, *command[1:])
    assert result.exit_code != 0
    assert expected_message in result.output
    assert read_files() == original_files


def test_add_requires_an_authority(tmp_path):
    assert "which `create` writes" in run_certificates_command("add", tmp_path, "ada").output
