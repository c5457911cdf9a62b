"""Create a cluster's certificate authority, and a Dask configuration file per role and user.

A configuration file embeds its certificate and key instead of their paths, so it can be copied to
a client machine, a container or a Kubernetes Secret.
"""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import click

from tsde.extras import require_extra

with require_extra("slurm", "Making certificates", SystemExit):
    import yaml
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

ROLES = ("scheduler", "worker", "client")
DEFAULT_VALIDITY_DAYS = 825
_AUTHORITY_VALIDITY_DAYS = 3650
_AUTHORITY_FILE_NAME = "authority.pem"
_MAX_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class CertificateAuthority:
    """A self-signed authority, stored in `directory` with the configuration files it issues."""

    directory: Path
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def from_new_key(cls, directory: Path) -> Self:
        """Generate an authority, and write its key and certificate to `directory`."""
        key = ec.generate_private_key(ec.SECP256R1())
        common_name = "tsde authority"
        certificate = (
            _create_certificate_builder(common_name, key, _AUTHORITY_VALIDITY_DAYS)
            .issuer_name(_build_x509_name(common_name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .sign(key, hashes.SHA256())
        )
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        pem_text = _encode_key(key) + _encode_certificate(certificate)
        _write_private_file(directory / _AUTHORITY_FILE_NAME, pem_text)
        return cls(directory, key, certificate)

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        path = directory / _AUTHORITY_FILE_NAME
        try:
            pem_bytes = path.read_bytes()
            key = serialization.load_pem_private_key(pem_bytes, password=None)
            certificate = x509.load_pem_x509_certificate(pem_bytes)
        except (OSError, ValueError) as error:
            raise click.ClickException(
                f"cannot read the certificate authority {path}, which `create` writes: {error}"
            ) from None
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(directory, key, certificate)

    def issue_certificate(self, name: str, role: str, validity_days: int) -> Path:
        """Write NAME.yaml with a new key and certificate for `role`, and return its path."""
        key = ec.generate_private_key(ec.SECP256R1())
        # Client certificates lack SERVER_AUTH, so a user cannot impersonate the scheduler.
        key_usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if role != "client":
            key_usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
        certificate = (
            _create_certificate_builder(name, key, validity_days)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(key_usages), critical=False)
            .sign(self.key, hashes.SHA256())
        )
        identity = {"cert": _encode_certificate(certificate), "key": _encode_key(key)}
        tls_config = {
            "ca-file": _encode_certificate(self.certificate),
            role: identity,
            "client": dict(identity),  # adaptive scaling connects to its scheduler as a client
        }
        config: dict[str, Any] = {"comm": {"require-encryption": True, "tls": tls_config}}
        if role != "client":
            # Dask's HTTP server cannot be disabled and has no authentication. Other users of the
            # node can reach it even on loopback, so remove its routes.
            config[role] = {"http": {"routes": []}}
        path = self.directory / f"{name}.yaml"
        _write_private_file(path, yaml.safe_dump({"distributed": config}))
        return path


def create_certificates(directory: Path, validity_days: int = DEFAULT_VALIDITY_DAYS) -> list[Path]:
    """Create an authority in `directory`, and return a new configuration file for each role."""
    for file_name in (_AUTHORITY_FILE_NAME, *(f"{role}.yaml" for role in ROLES)):
        if (directory / file_name).exists():
            raise _build_overwrite_error(directory / file_name)
    authority = CertificateAuthority.from_new_key(directory)
    return [authority.issue_certificate(role, role, validity_days) for role in ROLES]


def _create_certificate_builder(
    common_name: str, key: ec.EllipticCurvePrivateKey, validity_days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_build_x509_name(common_name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _MAX_CLOCK_SKEW)
        .not_valid_after(now + timedelta(days=validity_days))
    )


def _build_x509_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _encode_certificate(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _encode_key(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def _write_private_file(path: Path, text: str) -> None:
    """Create `path` with mode 600 from the start. Raise ClickException if it exists."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise _build_overwrite_error(path) from None
    with os.fdopen(descriptor, "w") as file:
        file.write(text)


def _build_overwrite_error(path: Path) -> click.ClickException:
    return click.ClickException(f"{path} exists, and keys are never overwritten.")


_directory_argument = click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
_days_option = click.option(
    "--days",
    "validity_days",
    type=click.IntRange(1, _AUTHORITY_VALIDITY_DAYS),
    default=DEFAULT_VALIDITY_DAYS,
    show_default=True,
    help="Validity period of a certificate, in days.",
)


@click.group()
def main() -> None:
    """Manage a tsde cluster's certificates. Each role or user sets DASK_CONFIG to its file."""


@main.command("create")
@_directory_argument
@_days_option
def create_authority(directory: Path, validity_days: int) -> None:
    """Create an authority, and the files of the scheduler, the workers and one client."""
    for path in create_certificates(directory, validity_days):
        click.echo(path)


@main.command("add")
@_directory_argument
@click.argument("name")
@_days_option
def add_certificate(directory: Path, name: str, validity_days: int) -> None:
    """Create NAME.yaml for another user. The names scheduler and worker renew those roles."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name, re.ASCII):
        raise click.BadParameter(
            f"expected up to 64 letters, digits and . @ - _, got {name!r}", param_hint="NAME"
        )
    role = name if name in ROLES else "client"
    authority = CertificateAuthority.from_directory(directory)
    click.echo(authority.issue_certificate(name, role, validity_days))


if __name__ == "__main__":
    main()
