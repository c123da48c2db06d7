"""Certificates and proxies, for storage and for tokens."""

import os

import certifi
import pytest
from requests.adapters import HTTPAdapter
from support.certificates import as_directory, loopback_tls
from support.token_stub import TokenStub

from tffs import gfile
from tffs.errors import FailedPreconditionError
from tffs_fakes import FakeGcsServer
from tffs_gcs import GcsFileSystem


@pytest.fixture
def tls(tmp_path, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    context, bundle = loopback_tls(tmp_path)
    with FakeGcsServer(ssl_context=context) as server, TokenStub(server, context) as stub:
        server.put("b", "k", b"data")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server, stub, bundle


def test_ca_bundle_covers_storage_and_tokens(tls, connect):
    server, stub, bundle = tls
    connect(token=stub.key(), ca_bundle=bundle).pipe("b/large", bytes(9 << 20))
    assert server.get("b", "large") == bytes(9 << 20)


@pytest.mark.parametrize(
    ("variable", "form"),
    [
        ("REQUESTS_CA_BUNDLE", str),
        ("REQUESTS_CA_BUNDLE", as_directory),
        ("CURL_CA_BUNDLE", str),
        ("SSL_CERT_FILE", str),
        ("SSL_CERT_DIR", as_directory),
    ],
)
def test_a_variable_names_the_certificates(tls, connect, monkeypatch, variable, form):
    server, stub, bundle = tls
    monkeypatch.setenv(variable, form(bundle))
    assert connect(token=stub.key()).cat("b/k") == b"data"
    server.create_bucket("b", public=True)
    assert gfile.GFile("gs://b/k").read() == "data"


@pytest.mark.parametrize("first_contact", ["storage", "tokens"])
@pytest.mark.parametrize("bundle", [None, "missing.pem"])
def test_an_untrusted_certificate_fails_without_retries(tls, connect, env, first_contact, bundle):
    server, stub, _ = tls
    fs = connect(token=stub.key() if first_contact == "tokens" else "raw", ca_bundle=bundle)
    with pytest.raises(FailedPreconditionError, match=r"gs://b/k.*ca_bundle or REQUESTS_CA_BUNDLE"):
        fs.exists("b/k")
    assert env.get_counters()["retries"] == 0
    assert server.requests == stub.paths == []


def test_proxy_carries_token_requests(stub, server, connect):
    with TokenStub(server) as proxy:
        fs = connect(token=stub.key(), proxy=f"http://{proxy.address}")
        assert fs.cat("b/k") == b"data"  # no_proxy keeps the storage request itself direct.
    assert (proxy.paths, stub.paths) == ([stub.url], [])


@pytest.mark.parametrize("as_option", [True, False])
def test_a_proxy_carries_storage_requests(server, connect, monkeypatch, as_option):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name)
    with TokenStub(server) as proxy:
        url = f"http://{proxy.address}"
        if not as_option:
            monkeypatch.setenv("http_proxy", url)
        proxy.replies = [(403, "the proxy says no")]
        with pytest.raises(PermissionError, match="the proxy says no"):
            connect(proxy=url if as_option else None).cat_file("b/token")
    assert proxy.paths == [f"{server.url}/download/storage/v1/b/b/o/token"]
    assert server.requests == []


@pytest.mark.parametrize("form", [str, as_directory])
def test_the_same_certificates_vouch_for_an_https_proxy(server, tls, connect, monkeypatch, form):
    _, proxy, bundle = tls
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name)
    options = {"proxy": f"https://{proxy.address}", "endpoint_url": server.url}
    key = {**proxy.key(), "token_uri": f"{server.url}/token"}
    for token in ("anon", key):
        with pytest.raises(FailedPreconditionError, match="ca_bundle or REQUESTS_CA_BUNDLE"):
            connect(token=token, **options).cat_file("b/token")
    assert proxy.paths == []
    proxy.replies = [(200, {"access_token": "t"}), (403, "the proxy says no")]
    with pytest.raises(PermissionError, match="the proxy says no"):
        connect(token=key, ca_bundle=form(bundle), **options).cat_file("b/token")
    assert proxy.paths == [key["token_uri"], f"{server.url}/download/storage/v1/b/b/o/token"]


def test_the_systems_proxy_settings_are_never_looked_up(stub, connect, monkeypatch, mocker):
    """On macOS that can abort a forked child. Python looks there if no variable names a proxy."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    lookups = [mocker.patch(f"requests.utils.{name}") for name in ("getproxies", "proxy_bypass")]
    assert connect(token=stub.key()).cat("b/k") == b"data"
    assert not any(lookup.called for lookup in lookups)


def test_a_session_that_google_auth_prepares_for_mtls_carries_its_request(stub, mocker):
    pytest.importorskip("google.auth.compute_engine._mtls")
    adapter = mocker.patch("google.auth.compute_engine._mtls.MdsMtlsAdapter").return_value
    mocker.patch("google.auth.compute_engine._mtls.should_use_mds_mtls", return_value=True)
    metadata = "google.auth.compute_engine._metadata"
    mocker.patch(f"{metadata}._GCE_METADATA_HOST", stub.address)
    mocker.patch(f"{metadata}._GCE_DEFAULT_MDS_HOSTS", [stub.address])

    def send_in_the_clear(request, **options):
        request.url = request.url.replace("https://", "http://")
        return HTTPAdapter().send(request, **options)

    adapter.send.side_effect = send_in_the_clear
    fs = GcsFileSystem(credentials="cloud")
    assert fs.read_file("gs://b/k") == b"data"
    fs.close()
    assert adapter.send.call_count == len(stub.paths) > 0


def test_a_bundle_may_be_named_from_the_home_directory(tls, connect, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert connect(token=tls[1].key(), ca_bundle="~/authority.pem").cat("b/k") == b"data"


@pytest.mark.parametrize("is_in_the_file", [True, False])
def test_openssls_two_variables_add_up(tls, connect, monkeypatch, tmp_path, is_in_the_file):
    _, stub, bundle = tls
    directories = [str(tmp_path / "missing"), *([] if is_in_the_file else [as_directory(bundle)])]
    monkeypatch.setenv("SSL_CERT_FILE", bundle if is_in_the_file else certifi.where())
    monkeypatch.setenv("SSL_CERT_DIR", ":".join(directories))
    assert connect(token=stub.key()).cat("b/k") == b"data"
