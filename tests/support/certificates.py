"""A certificate authority for loopback servers."""

import ssl

import trustme


def loopback_tls(directory):
    """A server's context for 127.0.0.1, and the path of the bundle that trusts it."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    bundle = directory / "authority.pem"
    authority.cert_pem.write_to_path(bundle)
    return context, str(bundle)
