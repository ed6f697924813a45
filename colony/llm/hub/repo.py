"""A Hugging Face repository's files, from the hub or from its cache."""

from collections.abc import Generator
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import CacheNotFound, RepositoryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from colony.llm.errors import ModelError

_LISTING_TIMEOUT = 20


class Repo:
    """One revision of a repository: the hub's newest or, where the hub is out of reach, the cached one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._cached: dict[str, Path] = {}
        try:
            info = huggingface_hub.model_info(name, timeout=_LISTING_TIMEOUT)
        except Exception as error:  # The hub's client lets the errors of its HTTP library through.
            self._cached = _cached_files(name)
            if self._cached:
                self.files = sorted(self._cached)
            elif isinstance(error, RepositoryNotFoundError):
                raise ModelError("Hugging Face has no such model; check the name, or set HF_TOKEN") from error
            else:
                raise ModelError(
                    f"it is not cached, and the request to Hugging Face failed: {error}"
                ) from error
        else:
            self._revision = info.sha
            self.files = sorted(sibling.rfilename for sibling in info.siblings or ())

    @property
    def has_full_listing(self) -> bool:
        """Whether `files` is the hub's full listing, and not only the cached files."""
        return not self._cached

    def get(self, file: str) -> Path:
        if self._cached:
            return self._cached[file]
        return Path(huggingface_hub.hf_hub_download(self._name, file, revision=self._revision))

    def stream(self, file: str) -> Generator[bytes, None, None]:
        """Stream a file's bytes, without caching them."""
        if self._cached:
            with self._cached[file].open("rb") as cached:
                yield from iter(lambda: cached.read(2**20), b"")
            return
        url = huggingface_hub.hf_hub_url(self._name, file, revision=self._revision)
        with huggingface_hub.get_session().stream(
            "GET", url, headers=build_hf_headers(), timeout=_LISTING_TIMEOUT, follow_redirects=True
        ) as response:
            hf_raise_for_status(response)
            yield from response.iter_bytes()


def _cached_files(name: str) -> dict[str, Path]:
    try:
        repos = huggingface_hub.scan_cache_dir().repos
    except CacheNotFound:
        return {}
    revisions = [
        r for repo in repos if (repo.repo_type, repo.repo_id) == ("model", name) for r in repo.revisions
    ]
    if not revisions:
        return {}
    newest = max(revisions, key=lambda revision: revision.last_modified)
    return {str(file.file_path.relative_to(newest.snapshot_path)): file.file_path for file in newest.files}
