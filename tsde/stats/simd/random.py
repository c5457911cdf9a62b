"""One random number stream per lane, from the xoshiro128+ generator of Blackman and Vigna."""

import math

import numpy as np

from tsde.stats.simd.compiler import jit_function, jit_inline
from tsde.stats.simd.functions import log, sin_cos
from tsde.stats.simd.lanes import LaneArray, Lanes, convert_signed_to_float, sqrt, where


def seed_streams(gene_hashes: np.ndarray, seed: int, stream_id: int) -> np.ndarray:
    """Return uint32 generator states (4, gene) for the uint64 `gene_hashes` (gene,).

    A gene's state depends only on its hash, `seed` and `stream_id`.
    """
    salts = np.random.SeedSequence([seed, stream_id]).generate_state(2, np.uint64)
    mixed = gene_hashes ^ salts[:, None]
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        mixed = (mixed ^ mixed >> shift) * multiplier
    mixed ^= mixed >> 31
    return np.concatenate([mixed >> 32, mixed]).astype(np.uint32)


@jit_inline
def draw_uniform(state: LaneArray) -> Lanes:
    """Advance the generator `state` (4,), and return a uniform draw from the open range (0, 1)."""
    word_0 = state[0]
    word_1 = state[1]
    word_2 = state[2] ^ word_0
    word_3 = state[3] ^ word_1
    output = word_0 + state[3]
    state[0] = word_0 ^ word_3
    state[1] = word_1 ^ word_2
    state[2] = word_2 ^ (word_1 << 9)
    state[3] = (word_3 << 11) | (word_3 >> 21)
    # The top 23 bits, plus one half, are exact in float32.
    return (convert_signed_to_float(output >> 9) + 0.5) * 2.0**-23


@jit_function
def fill_normal(state: LaneArray, out: LaneArray) -> None:
    """Fill the vector `out` with standard normal draws, by the Box-Muller transform."""
    for i in range(0, len(out), 2):
        radius = sqrt(-2 * log(draw_uniform(state)))
        # The magnitude gives an angle in [-pi/2, pi/2], and the sign gives that of the cosine.
        signed_uniform = 2 * draw_uniform(state) - 1
        sine, cosine = sin_cos((abs(signed_uniform) - 0.5) * math.pi)
        out[i] = radius * sine
        if i + 1 < len(out):
            out[i + 1] = radius * where(signed_uniform < 0, -cosine, cosine)
