"""Keys, tokens and kubeconfigs, new for every sandbox."""

import json
import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from reconciler.sandbox.layout import Layout

LOOPBACK = "127.0.0.1"
USER = "ci"

_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "reconciler sandbox")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kube-apiserver")])


def write_identities(layout: Layout, server: str) -> None:
    _write_certificates(layout)
    _write_key(layout.signing_key, _new_key())
    admin_token, user_token = secrets.token_hex(16), secrets.token_hex(16)
    _write_secret(layout.tokens, f"{admin_token},admin,admin,system:masters\n{user_token},{USER},{USER}\n")
    write_kubeconfig(layout.kubeconfig, server, admin_token, layout.authority)
    write_kubeconfig(layout.user_kubeconfig, server, user_token, layout.authority)


def write_kubeconfig(path: Path, server: str, token: str, authority: Path | None = None) -> None:
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
    }
    _write_secret(path, json.dumps(config, indent=2, ensure_ascii=False) + "\n")


def _write_certificates(layout: Layout) -> None:
    authority_key, server_key = _new_key(), _new_key()
    signs_certificates = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    authority = (
        _certificate(_AUTHORITY, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    names = [x509.IPAddress(ip_address(LOOPBACK)), x509.DNSName("localhost")]
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    server = (
        _certificate(_SERVER, server_key)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(issuer, critical=False)
    )
    for path, unsigned in ((layout.authority, authority), (layout.certificate, server)):
        path.write_bytes(unsigned.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM))
    _write_key(layout.server_key, server_key)


def _certificate(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=_AUTHORITY,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=365),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    _write_secret(path, pem.decode())


def _write_secret(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text, encoding="utf-8")
