"""Keeps the module paths that released pickles name. They are no files any more."""

import sys

from tffs._base import clock, codes, status
from tffs._env import files
from tffs._plugins import handles

sys.modules.update(
    {
        "tffs._clock": clock,
        "tffs._codes": codes,
        "tffs._env_files": files,
        "tffs._handles": handles,
        "tffs._status": status,
    }
)
