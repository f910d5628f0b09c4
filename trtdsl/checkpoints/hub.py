"""Hugging Face ids. The cache is asked first, so weights that were fetched once need no network."""

import os
import posixpath
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, unquote

from ..errors import CheckpointError, outside_level
from .files import SUFFIXES
from .folders import USUAL_FILES
from .report import some

_SCHEME = "hf://"
# As in the Hub's own URLs, any other slash in a revision is written %2F.
_PARTS = re.compile(r"([^/@]*/?[^/@]*)(?:@(refs/(?:pr|convert)/[^/]+|[^/]*))?/?(.*)", re.DOTALL)
_FILE_SUFFIXES = (*SUFFIXES, ".json", ".tar", ".gz", ".zip", ".pkl", ".npy", ".h5", ".onnx", ".plan", ".engine")


def is_id(name: str) -> bool:
    """Whether a name is an id. Anything that could be a mistyped path is a path."""
    if name.startswith(_SCHEME):
        return True
    shaped = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@[\w.%/-]+)?", name, re.ASCII)
    return shaped is not None and not os.path.lexists(shaped[1]) and not name.lower().endswith(_FILE_SUFFIXES)


def hub_id(name: str) -> tuple[str, str | None, str]:
    """The repository, revision (or None) and file (or "") of a Hugging Face id, `owner/name@revision/file`."""
    match = _PARTS.fullmatch(name.removeprefix(_SCHEME))
    assert match
    if match[2] == "":
        raise CheckpointError(f"{name} has no revision after its @; name a branch, a tag or a commit")
    return match[1], match[2] and unquote(match[2]), match[3]


def resolve(name: str) -> tuple[Path, Callable[[str], Path]]:
    """The local copy of a repository's checkpoint or index, and a function that fetches the files beside it."""
    import huggingface_hub

    repo, revision, chosen = hub_id(name)

    def failure(error: Exception) -> CheckpointError:
        return CheckpointError(
            f"{name} is no local path, and can't be fetched from Hugging Face ({_cause(error)}). "
            "Check the name, your connection and, for a gated model, your login"
        )

    def cached(file: str) -> str | None:
        path = huggingface_hub.try_to_load_from_cache(repo, file, revision=revision)
        return path if isinstance(path, str) else None

    # The client's exceptions differ between its releases and their HTTP libraries, so all are caught.
    def fetch(file: str) -> Path:
        try:
            return Path(cached(file) or huggingface_hub.hf_hub_download(repo, file, revision=revision))
        except Exception as error:
            raise failure(error) from None

    wanted = [chosen] if chosen else USUAL_FILES
    try:
        main = next(filter(cached, wanted), None)
        # Unlike a download, this request isn't retried, so it fails at once without a network.
        listed = [] if main else huggingface_hub.model_info(repo, revision=revision, timeout=10).siblings
    except Exception as error:
        raise failure(error) from None
    files = [file.rfilename for file in listed]
    main = main or next((file for file in wanted if file in files), None)
    if not main:
        others = [file for file in files if file.endswith((*SUFFIXES, ".onnx"))]
        pinned = f"{repo}@{quote(revision, safe='')}" if revision else repo
        fix = f"name one of {some(others)}, as in '{_SCHEME}{pinned}/{others[0]}'" if others else "check the id"
        raise CheckpointError(f"{repo} on Hugging Face has no {wanted[0]}; {fix}")
    folder = posixpath.dirname(main)
    return fetch(main), lambda shard: fetch(posixpath.join(folder, shard))


class Neighbours:
    """The files that lie with a repository's weights, as they were at the weights' own commit."""

    def __init__(self, name: str, weights: Path) -> None:
        self.name, (self.repo, _, chosen) = name, hub_id(name)
        self.folder, self.local = posixpath.dirname(chosen), weights.parent
        self.commit = weights.parents[chosen.count("/")].name  # the cache keeps each commit's files in a folder
        self.listed: list[str] | None = None

    def find(self, name: str) -> Path | None:
        import huggingface_hub

        if (self.local / name).is_file():
            return self.local / name
        file = posixpath.join(self.folder, name)
        try:
            if self.listed is None:
                self.listed = []  # after a failure, the hub isn't asked again
                info = huggingface_hub.model_info(self.repo, revision=self.commit, timeout=10)
                self.listed = [sibling.rfilename for sibling in info.siblings or ()]
            if file in self.listed:
                return Path(huggingface_hub.hf_hub_download(self.repo, file, revision=self.commit))
        except Exception as error:  # cached weights must go on working without a network
            text = f"can't fetch {name} of {self.name} ({_cause(error)}), so what it may record is not followed"
            warnings.warn(text, stacklevel=outside_level())
        return None


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:120] or type(error).__name__
