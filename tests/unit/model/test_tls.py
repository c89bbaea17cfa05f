"""Certificate authorities that kubectl accepts, and that Python refuses by default from 3.13 on."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streamer.kafka.connection import connection_options
from streamer.model.secrets import Tls
from streamer.sinks.http import HttpClient
from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.server import ApiServer
from tests.lab import standins
from tests.unit.sources.test_watcher import kubeconfig

PEM = serialization.Encoding.PEM


def old_authority():
    """With no key usage and no key identifiers. Returns its certificate, and a server's with the key."""
    now, keys = datetime.now(UTC), [ec.generate_private_key(ec.SECP256R1()) for _ in range(2)]

    def issue(name, key, extension):
        names = [x509.Name.from_rfc4514_string(f"CN={each}") for each in ("kubernetes", name)]
        draft = x509.CertificateBuilder(*names, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        return draft.add_extension(extension, False).sign(keys[0], hashes.SHA256()).public_bytes(PEM)

    server = issue("server", keys[1], x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]))
    key = keys[1].private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return issue("kubernetes", keys[0], x509.BasicConstraints(True, None)), server + key


class Anything(standins.Receiver):
    def take(self, request, half):
        return 200, {"metadata": {"uid": "u"}}


@pytest.mark.parametrize("trusted", [True, False])
async def test_an_old_authority_is_accepted_and_another_is_not(write, cleanup, monkeypatch, trusted):
    def strict(*arguments, default=ssl.create_default_context, **options):
        context = default(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # so that every Python is put to the test
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    (authority, served), serving = old_authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(write("server.pem", served))
    cleanup.callback((server := Anything(serving)).close)
    tls = Tls(ca_file=str(write("ca.pem", authority if trusted else old_authority()[0])))

    sink = HttpClient(tls, None, 10)
    assert ((await sink.request("GET", server.url)).status == 200) == trusted
    await sink.close()
    kafka = connection_options(tls, None)["ssl_context"]
    assert kafka.check_hostname and not kafka.verify_flags & ssl.VERIFY_X509_STRICT
    access = kubeconfig({"server": server.url, "certificate-authority": tls.ca_file}, {"token": "t"})
    async with ApiServer(write("kubeconfig", access)).connect() as connection:
        if trusted:
            assert await connection.cluster_uid() == "u"
        else:
            with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
                await connection.cluster_uid()
