import datetime
import ipaddress
import json
import ssl

import pytest

from tests.support.s3 import s3  # noqa: F401
from tests.support.web import serve


@pytest.fixture
def web(tmp_path):
    (tmp_path / "www").mkdir()
    with serve(tmp_path / "www") as server:
        yield server


@pytest.fixture
def gcs(web):
    """The web server as a GCS endpoint, with the storage options that lead to it. Its folders are buckets."""
    web.as_gcs = True
    account = {"client_email": "", "private_key": "", "private_key_id": "", "disable_oauth": True}
    web.options = {"base_url": web.url, "service_account_key": json.dumps(account | {"gcs_base_url": web.url})}
    return web


@pytest.fixture
def secure_web(tmp_path):
    """A TLS server, with the storage options that trust its certificate."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "server.pem").write_bytes(certificate + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    (tmp_path / "secure").mkdir()
    with serve(tmp_path / "secure", tls) as server:
        server.options = {"client_options": {"root_certificate": certificate}}
        yield server
