"""Runs the doctor on a fake GCS, and holds every run to the promises that they all share."""

import re

from support.gcs_site import Site
from support.tampering_proxy import TamperingProxy

from tffs_gcs import GcsFileSystem

SCRATCH = "gs://b/scratch"
USERS_FILES = {"scratch/mine": b"the user's own", "scratch/tffs-doctor-old/x": b"another run's"}
_READING = ("GET", "HEAD")
_OWN_NAME = re.compile(r"(.*/)?tffs-doctor-[0-9a-f]{16}/.*", re.DOTALL)


class Findings(dict):
    def with_verdict(self, verdict):
        return {name for name, finding in self.items() if finding.verdict == verdict}


class DoctorSite(Site):
    def __init__(self, files=USERS_FILES, quirks=None, **options):
        super().__init__(files, quirks, **options)
        self.endpoint = self.server.url

    def tamper(self, tamper):
        self.endpoint = self.enter_context(TamperingProxy(self.server, tamper)).url

    def diagnose(self, role="user", prefix="", path=SCRATCH, *, is_clean=True, **settings):
        """Unless `is_clean` is false, the bucket must be as it was afterwards."""
        self.client(role, prefix)
        settings = {"endpoint": self.endpoint, "credentials": self.logins[-1], **settings}
        before, self.findings = self.state(), Findings()
        try:
            GcsFileSystem(clock=self.clock, **settings).diagnose(path, self._note)
        finally:
            for change in self.changes():
                assert _OWN_NAME.fullmatch(change.name) or change.kind == "folder_delete", change
            assert (self.state() == before) == is_clean
        return self.findings

    def _note(self, finding):
        assert finding.check not in self.findings
        assert finding.remedy or finding.verdict != "broken"
        self.findings[finding.check] = finding

    def changes(self):
        records = [call for record in self.server.requests for call in record.calls or [record]]
        return [r for r in records if r.method not in _READING and r.name]

    def state(self):
        server = self.server
        old_versions = dict(server._store.buckets["b"].noncurrent)
        live = {name: server.resource("b", name)["generation"] for name in server.names("b")}
        return live, old_versions, server.folders("b"), server.open_uploads
