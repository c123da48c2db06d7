"""The contenders: each client at its defaults, and as `NAME+tuned` where it has such settings."""

from .base import Client, Settings
from .disk_caches import Blockcache, Filecache, LocalFiles, Simplecache
from .gcsfs import Gcsfs
from .google_cloud_storage import GoogleCloudStorage
from .local import Local
from .obstore import Obstore
from .pyarrow import Pyarrow
from .tensorstore import Tensorstore
from .tffs import Checkout, Tffs

TUNED = "+tuned"
CHECKOUT = "checkout"
CLIENTS: dict[str, type[Client]] = {
    "tffs": Tffs,
    "gcsfs": Gcsfs,
    "obstore": Obstore,
    "google-cloud-storage": GoogleCloudStorage,
    "pyarrow": Pyarrow,
    "tensorstore": Tensorstore,
    "BufferedReader": Local,
    "filecache": Filecache,
    "simplecache": Simplecache,
    "blockcache": Blockcache,
    "local": LocalFiles,
    CHECKOUT: Checkout,
}
PEERS = ("gcsfs", "obstore", "google-cloud-storage", "pyarrow", "tensorstore")
TUNED_PEERS = tuple(name + TUNED for name in PEERS)


def client_class(contender: str) -> type[Client]:
    return CLIENTS[contender.removesuffix(TUNED)]


def settings_for(contender: str, kind: str) -> Settings:
    return client_class(contender).tuned.get(kind, {}) if contender.endswith(TUNED) else {}
