"""Finds the kind of `Folder` that a path or a URL stands for."""

import os

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder, StoreFolder
from bigseg.io.local_folder import LocalFolder
from bigseg.io.s3 import S3Folder


def folder_at(location: str | os.PathLike[str] | Folder) -> Folder:
    """The location may also be a file, or not exist yet."""
    if isinstance(location, Folder):
        return location
    text = os.fspath(location)
    if text.startswith("s3://"):
        return S3Folder.of(text.rstrip("/"))
    if text.startswith(("http://", "https://", "gs://")):
        return StoreFolder(text.rstrip("/"))
    if "://" in text.removeprefix("file://"):
        raise BigsegError(f"Cannot open {text}: URLs must start with s3://, gs://, http:// or https://.")
    return LocalFolder.of(text)
