"""Write output files without replacing one that was edited, or that tsde did not write."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from tsde.errors import StoreError
from tsde.store.directory import Directory

_FILE_MANIFEST = ".tsde-files"
_TABLE_MANIFEST = ".tsde-views"


class _Manifest:
    """The SHA-256 digests of the files that tsde wrote to a directory."""

    def __init__(self, directory: Directory, name: str) -> None:
        self.directory = directory
        self.name = name
        self.digests = set((directory.read_file(name) or b"").split())

    def has_file(self, file_name: str, digest_prefix: bytes = b"") -> bool:
        digest = _compute_digest(self.directory.iterate_line_blocks(file_name))
        return digest_prefix + digest in self.digests

    def write_digests(self) -> None:
        self.directory.write_blocks(self.name, [b"\n".join(sorted(self.digests))])


def write_files(directory: Directory, contents: Mapping[str, bytes]) -> None:
    """Write `contents` by file name; or nothing, if any would replace an unknown file."""
    manifest = _Manifest(directory, _FILE_MANIFEST)
    manifest.digests |= {_compute_digest([content]) for content in contents.values()}
    for name in set(contents) & set(directory.list_names()):
        if not manifest.has_file(name):
            raise StoreError(
                f"{directory / name} was edited or is not tsde's, and was left as it is. Move it "
                "away, or choose another path with --out."
            )
    manifest.write_digests()
    for name, content in contents.items():
        directory.write_blocks(name, [content])


def remove_unedited_files(directory: Directory, names: Collection[str]) -> list[str]:
    """Remove those of `names` that are as `write_files` wrote them, and return their names."""
    manifest = _Manifest(directory, _FILE_MANIFEST)
    existing_names = sorted(set(directory.list_names()).intersection(names))
    unedited_names = list(filter(manifest.has_file, existing_names))
    for name in unedited_names:
        directory.remove_file(name)
    return unedited_names


class EncodedTable(NamedTuple):
    """Each field is a lazy sequence of blocks. Those of TSV are whole lines."""

    content: Iterable[bytes]
    tsv: Iterable[bytes] | None
    """The table as plain TSV, unless `content` is that."""
    rounded_tsv: Iterable[bytes]
    """With times rounded like other numbers, as in the output directories of tsde 0.1.0."""


def write_table(
    directory: Directory,
    name: str,
    table: EncodedTable,
    side_tables: Mapping[str, Iterable[bytes]],
    before_commit: Callable[[], None],
) -> None:
    """Write a results table and its side tables. Each may replace itself at other thresholds.

    Thresholds change nothing in a table but its calls, so plain TSV is recognized by its content.
    Other formats and the side tables are in a manifest. `before_commit` is called once no existing
    file conflicts.
    """
    existing_names = directory.list_names()
    manifest = _Manifest(directory, _TABLE_MANIFEST)
    # The table is committed last, so that a process that waits for it finds the side tables too.
    with directory.open_atomic(name) as file:
        written_blocks = _write_and_yield(table.content, file)
        table_digest = _hash_without_calls(written_blocks if table.tsv is None else table.tsv)
        if table.tsv is not None:
            manifest.digests.add(table_digest + _compute_digest(written_blocks))
        if name in existing_names:
            existing_digest = _hash_without_calls(directory.iterate_line_blocks(name))
            if not (
                existing_digest == table_digest
                or manifest.has_file(name, digest_prefix=table_digest)
                or existing_digest == _hash_without_calls(table.rounded_tsv)
            ):
                raise _make_conflict_error(directory, name)
        if table.tsv is not None:
            manifest.write_digests()
        for side_name, blocks in side_tables.items():
            with directory.open_atomic(side_name) as side_file:
                manifest.digests.add(_compute_digest(_write_and_yield(blocks, side_file)))
                if side_name in existing_names and not manifest.has_file(side_name):
                    raise _make_conflict_error(directory, side_name)
                manifest.write_digests()
        before_commit()


def _make_conflict_error(directory: Directory, name: str) -> StoreError:
    return StoreError(
        f"{directory / name} was edited or is from another run, and was left as it is. "
        "Move it away, or write the table elsewhere with `tsde results DIR --out FILE`."
    )


def _write_and_yield(blocks: Iterable[bytes], file: BinaryIO) -> Iterator[bytes]:
    for block in blocks:
        file.write(block)
        yield block


def _hash_without_calls(tsv_blocks: Iterable[bytes]) -> bytes:
    return _compute_digest(block.replace(b"\tTRUE\t", b"\tFALSE\t") for block in tsv_blocks)


def _compute_digest(blocks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest().encode()
