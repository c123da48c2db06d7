"""How GCS differs from the contract, for the fake and for real buckets alike."""

from dataclasses import replace

from tffs_fakes.conformance import Capabilities

FLAT = Capabilities(
    implicit_parents=True,
    vanishing_directories=True,
    shared_names=True,
    unchecked_create_dir=True,
    literal_names=True,
)
HIERARCHICAL = replace(FLAT, vanishing_directories=False)
