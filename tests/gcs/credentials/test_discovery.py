"""Where credentials are found when none are given.

google-auth reads the metadata variables at import, so each case has a process of its own.
"""

import json

import pytest
from support import scripts
from support.token_stub import TokenStub

READ = """
    from tffs import gfile
    def read(path):
        try:
            return gfile.GFile(path).read()
        except OSError as error:
            return f"{type(error).__name__}: {error}"
"""


@pytest.fixture
def run(server, stub, tmp_path):
    """Runs a script with an empty home, no gcloud, and the fake GCS as if it were Google's."""
    server.create_bucket("open", public=True)
    server.put("open", "k", b"public")
    variables = {
        "STORAGE_EMULATOR_HOST": None,
        "API_ENDPOINT_OVERRIDE": server.url,
        "CLOUDSDK_CONFIG": None,
        "GOOGLE_CLOUD_PROJECT": None,
        "HOME": tmp_path,
        "PATH": tmp_path,
        **stub.as_metadata_server(),
    }
    return lambda script, **more: scripts.output_of(READ, script, **variables | more)


def save(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return path


def gcloud_file(home):
    return home / ".config/gcloud/application_default_credentials.json"


@pytest.mark.parametrize("kind", ["key", "user"])
def test_the_variable_comes_first(run, stub, tmp_path, kind):
    save(gcloud_file(tmp_path), "broken")
    save(tmp_path / "key", getattr(stub, kind)())
    assert run("print(read('gs://b/k'))", GOOGLE_APPLICATION_CREDENTIALS="~/key") == "data"
    assert stub.paths == ["/token"]


def test_the_variable_takes_workload_identity_federation(run, stub, tmp_path):
    federation = {
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": stub.url,
        "credential_source": {"file": str(save(tmp_path / "subject", "from-elsewhere"))},
    }
    variables = {"GOOGLE_APPLICATION_CREDENTIALS": save(tmp_path / "key", federation)}
    assert run("print(read('gs://b/k'))", GOOGLE_CLOUD_PROJECT="p", **variables) == "data"
    assert [form["subject_token"] for form in stub.forms] == ["from-elsewhere"]


@pytest.mark.parametrize("moved", [False, True])
def test_gclouds_file_comes_second(run, stub, server, tmp_path, moved):
    path = tmp_path / gcloud_file(tmp_path).name if moved else gcloud_file(tmp_path)
    save(path, {**stub.user(), "quota_project_id": "payer"})
    assert run("print(read('gs://b/k'))", CLOUDSDK_CONFIG=tmp_path if moved else None) == "data"
    assert stub.paths == ["/token"]
    assert server.requests[0].headers["x-goog-user-project"] == "payer"


def test_the_metadata_server_comes_last(run, stub, server):
    script = """
        import fsspec
        print(read("gs://b/k"), fsspec.filesystem("tfgs", requester_pays=True).size("b/k"))
    """
    assert run(script) == "data 4"
    assert len(stub.tokens) == 1
    assert server.requests[-1].query["userProject"] == "metadata-project"


def test_cloud_asks_the_metadata_server_without_looking_for_it(run, stub):
    script = "import fsspec; print(fsspec.filesystem('tfgs', token='cloud').cat('b/k'))"
    assert run(script) == "b'data'"
    assert "/" not in stub.paths


@pytest.mark.parametrize("as_option", [True, False])
def test_the_metadata_server_is_never_asked_through_a_proxy(run, stub, server, as_option):
    with TokenStub(server) as proxy:
        url = f"http://{proxy.address}"
        option = url if as_option else None
        proxy.replies = [(403, "the proxy says no")]
        script = f"""
            import fsspec
            fs = fsspec.filesystem("tfgs", requester_pays=True, proxy={option!r})
            try:
                fs.cat_file("b/token")
            except PermissionError as error:
                print(error)
        """
        variables = {"no_proxy": None, "NO_PROXY": None, "http_proxy": None if as_option else url}
        assert "the proxy says no" in run(script, **variables)
    assert proxy.paths == [f"{server.url}/download/storage/v1/b/b/o/token"]
    assert len(stub.tokens) == 1


@pytest.mark.parametrize("mode", ["strict", "no such mode"])
def test_an_mtls_mode_that_cannot_be_kept_gets_no_token(run, stub, mode):
    pytest.importorskip("google.auth.compute_engine._mtls")
    message = run("print(read('gs://b/k'))", GCE_METADATA_MTLS_MODE=mode)
    assert message.startswith("UnauthenticatedError: gs://b/k") and "TLS" in message
    assert stub.tokens == []


def test_a_silent_metadata_server_is_waited_for_once(run, stub):
    stub.silent = True
    script = """
        import fsspec, pickle, tffs
        print(read("gs://open/k"), tffs.Env().read_file("gs://open/k").value.decode())
        for options in ({}, {"access": "read_only"}, {"project": "p"}):
            fs = fsspec.filesystem("tfgs", skip_instance_cache=True, **options)
            print(pickle.loads(pickle.dumps(fs)).read_text("open/k"))
        print(read("gs://b/k"))
        try:
            fsspec.filesystem("tfgs", token="google_default").cat("open/k")
        except OSError as error:
            print(error)
    """
    *public, private, demanded = run(script).splitlines()
    assert " ".join(public).split() == ["public"] * 5
    assert private.startswith("PermissionDeniedError: gs://b/k")
    for message in (private, demanded):
        assert "no credentials were found" in message
        assert "gcloud auth application-default login" in message
        assert "GOOGLE_APPLICATION_CREDENTIALS" in message
    assert stub.paths == ["/"]


def test_a_metadata_server_without_an_account_means_anonymous(run, stub):
    stub.has_account = False
    public, private = run("print(read('gs://open/k')); print(read('gs://b/k'))").splitlines()
    assert public == "public" and "no credentials were found" in private


def test_no_gce_check_skips_the_search(run, stub):
    assert run("print(read('gs://open/k'))", NO_GCE_CHECK="true") == "public"
    assert stub.paths == []


@pytest.mark.parametrize("fault", ["missing", "not JSON", "unknown kind", "pasted", "gcloud's"])
def test_broken_default_credentials_never_turn_anonymous(run, stub, server, tmp_path, fault):
    path = tmp_path / "key.json"
    contents = {"not JSON": "{secret", "unknown kind": {"type": "x"}, "gcloud's": []}
    if fault in contents:
        save(gcloud_file(tmp_path) if fault == "gcloud's" else path, contents[fault])
    value = {"pasted": json.dumps(stub.user()), "gcloud's": None}.get(fault, path)
    message = run("print(read('gs://open/k'))", GOOGLE_APPLICATION_CREDENTIALS=value)
    assert message.startswith("UnauthenticatedError: gs://open/k; could not load credentials")
    assert ("GOOGLE_APPLICATION_CREDENTIALS" if fault == "pasted" else ".json") in message
    assert "secret" not in message
    assert server.requests == stub.paths == []
