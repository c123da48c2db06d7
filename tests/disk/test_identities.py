"""Which credentials count as the same reader in another process."""

from types import SimpleNamespace

from google.auth import compute_engine, identity_pool, impersonated_credentials
from google.oauth2 import credentials, service_account

from tffs_gcs._auth.fingerprint import fingerprint


class Loaded:
    def __init__(self, google):
        self.google = lambda: google


class Custom(credentials.Credentials):
    pass


def key(email="a@p", key_id="1"):
    return service_account.Credentials(SimpleNamespace(key_id=key_id), email, "http://127.0.0.1:9")


def pool(file):
    return identity_pool.Credentials("audience", "type", credential_source={"file": file})


def every_kind(token):
    """The same identities for any `token`, which is what their last refresh gave."""
    return [
        None,
        key(),
        key(email="b@p"),
        key(key_id="2"),
        key().with_subject("user@p"),
        key().with_scopes(["other"]),
        credentials.Credentials("one bare token"),
        credentials.Credentials("another"),
        credentials.Credentials(token, refresh_token="one login"),
        credentials.Credentials(token, refresh_token="another login"),
        compute_engine.Credentials("a@p" if token else "default"),
        impersonated_credentials.Credentials(key(), "c@p", []),
        impersonated_credentials.Credentials(key(), "d@p", []),
        impersonated_credentials.Credentials(key(email="b@p"), "c@p", []),
        pool("/one"),
        pool("/another"),
    ]


def test_each_identity_has_one_fingerprint_of_its_own():
    before, after = ([fingerprint(Loaded(each)) for each in every_kind(t)] for t in (None, "new"))
    assert before == after
    assert len(set(before)) == len(before)


def test_credentials_of_an_unknown_kind_match_only_themselves():
    one, other = Loaded(Custom("token")), Loaded(Custom("token"))
    assert fingerprint(one) == fingerprint(one) != fingerprint(other)
