"""Object files on disk. A folder that is unusable, or an entry that is damaged, is a miss."""

import hashlib
import itertools
import os
import stat
from contextlib import suppress
from pathlib import Path

from sima_kernels.files import replacing

MAX_BYTES = 128 << 20
_SUFFIX = ".kernel"
_WRITES_BETWEEN_PRUNES = 256
_writes = itertools.count()
# Why an entry could not be saved, for `sima-kernels warm`, whose one job that is.
last_failure: OSError | None = None


def folder() -> Path:
    if chosen := os.environ.get("SIMA_KERNELS_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    from platformdirs import user_cache_path

    return user_cache_path("sima_kernels")


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    with suppress(OSError), open(folder() / f"{name}{_SUFFIX}", "rb") as file:
        status = os.fstat(file.fileno())
        # This is machine code, so nobody but this user or root may have been able to write it.
        if status.st_uid in (0, os.geteuid()) and not status.st_mode & (
            stat.S_IWGRP | stat.S_IWOTH
        ):
            checksum, code = file.read(32), file.read(MAX_BYTES)
            if checksum == _checksum(name, code):
                return code
    return None


def write(name: str, code: bytes) -> None:
    global last_failure
    try:
        home = folder()
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if next(_writes) % _WRITES_BETWEEN_PRUNES == 0:
            _prune(home)
        path = home / f"{name}{_SUFFIX}"
        if path.is_symlink():
            path.unlink()
        with replacing(path) as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(_checksum(name, code) + code)
    except OSError as error:
        last_failure = error


def _prune(home: Path) -> None:
    """Delete the least recently used entries until the rest fill at most 3/4 of the limit."""
    entries = []
    for path in home.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES * 3 // 4:
            path.unlink(missing_ok=True)
