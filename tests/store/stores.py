"""Helpers that build the input of a store, and inspect and damage its files."""

from pathlib import Path

import numpy as np

DYNB_OPTIONS = {"chunk_size": 64, "draws": 40}
"""Those of the fixture `finished_directory`."""

FORMAT_1_ARCHIVE = Path(__file__).parents[1] / "integration/format-1.zip"
"""An output directory of the first release."""


def read_all_files(directory):
    """Return the content of each file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-5])


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE_FUNCTIONS = {"deleted": Path.unlink, "truncated": truncate_file, "corrupted": flip_bit}


def add_symbols(study):
    """Return `study` with the gene symbols S0, S1, and so on."""
    symbols = np.array([f"S{index}" for index in range(study.sizes["gene"])], object)
    return study.assign_coords(symbol=("gene", symbols))
