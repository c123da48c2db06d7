"""The conformance suite on a bucket of your own. See docs/plugins.md."""

import os

import pytest
from support.gcs_capabilities import FLAT, HIERARCHICAL

from tffs_fakes.conformance import ConformanceSuite
from tffs_gcs import GcsFileSystem

ROOT = os.environ.get("TFFS_TEST_REAL_BUCKET", "").strip()

if not ROOT:
    pytest.skip("set TFFS_TEST_REAL_BUCKET=gs://bucket/prefix", allow_module_level=True)
if not ROOT.startswith("gs://"):
    raise pytest.UsageError(f"TFFS_TEST_REAL_BUCKET={ROOT!r} must be gs://bucket/prefix")


class TestRealBucket(ConformanceSuite):
    is_hierarchical = os.environ.get("TFFS_TEST_REAL_BUCKET_HIERARCHICAL") == "1"
    capabilities = HIERARCHICAL if is_hierarchical else FLAT

    @pytest.fixture
    def filesystem(self):
        return GcsFileSystem()

    @pytest.fixture
    def root(self):
        return ROOT
