"""The metadata caches of network file systems, which can hide another host's writes."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tsde.store.directory import is_url

DEFAULT_CACHE_TIMEOUT_SECONDS = 60
"""The default of NFS's `acdirmax` and `acregmax`."""

_LOCAL_TYPES = "apfs btrfs exfat ext2 ext3 ext4 f2fs hfs ntfs overlay refs tmpfs vfat xfs zfs"
_COHERENT_TYPES = frozenset({*_LOCAL_TYPES.split(), "ceph", "gpfs", "lustre"})


@lru_cache(maxsize=64)
def get_cache_timeout(address: str) -> float:
    """Return for how many seconds this host may see outdated metadata under `address`."""
    import psutil

    if is_url(address):
        return 0
    mounts = {Path(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}
    path = Path(address)
    mount = next((mounts[parent] for parent in [path, *path.parents] if parent in mounts), None)
    if mount is None:
        return DEFAULT_CACHE_TIMEOUT_SECONDS
    if mount.fstype.lower() in _COHERENT_TYPES:
        return 0
    options = dict(re.findall(r"(\w+)=(\d+)", mount.opts))
    return max(
        int(options.get(name, DEFAULT_CACHE_TIMEOUT_SECONDS)) for name in ("acdirmax", "acregmax")
    )


def revalidate_parents(directory: str, key: str) -> None:
    """Make an NFS client drop its cached misses on the path to `directory`/`key`.

    Close-to-open consistency applies to directories too: opening one fetches its attributes, and
    a changed modification time invalidates the cached entries in it.
    """
    with suppress(OSError):  # a parent does not exist, and so neither does the key
        for parent in reversed(Path(key).parents):
            os.scandir(Path(directory, parent)).close()
