"""What the jobs ask of a client."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

KIB, MIB = 1 << 10, 1 << 20
BUCKET = "bench"
Settings = Mapping[str, Any]


class Client:
    """One library, at its defaults or with its `tuned` settings for one kind of job.

    Besides the methods here, a client has `open(name)` and `create(name)` for file objects,
    `read(name)`, `find(directory)`, `glob(pattern)` and `rmtree(directory)`, unless `cannot`
    says why not. It imports its library when it is made, so only its own process loads that.
    """

    module: ClassVar[str]
    distribution: ClassVar[str]
    # By kind of job: the best documented settings, or why the library cannot do it.
    tuned: ClassVar[Mapping[str, Settings]] = {}
    cannot: ClassVar[Mapping[str, str]] = {}
    note: ClassVar[str] = ""

    def __init__(self, url: str, settings: Settings) -> None:
        self.settings = dict(settings)
        self.call = self.settings.pop("call", None)
        self.threads = self.settings.pop("threads", None)
        self.connect(url)

    def connect(self, url: str) -> None:
        raise NotImplementedError

    def open(self, name: str) -> Any:
        raise NotImplementedError

    def read(self, name: str) -> Any:
        raise NotImplementedError

    def open_seekable(self, name: str) -> Any:
        return self.open(name)

    def open_and_read(self, name: str) -> Any:
        if self.call:  # Tuned: the library's single call takes the place of a file object.
            return self.read(name)
        with self.open(name) as file:
            return file.read()

    def read_many(self, names: list[str]) -> list[Any]:
        return self.on_threads(self.read, names)

    def on_threads(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        with ThreadPoolExecutor(self.threads or 32) as pool:
            return list(pool.map(function, items))

    def ping(self, name: str) -> None:
        """Read a tiny object, so that what the library sets up lazily is not timed."""
        settings, self.settings = self.settings, {}
        self.read(name)
        self.settings = settings
