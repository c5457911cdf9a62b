"""The random-walk proposal for theta_2: a normal distribution truncated to THETA_2_RANGE."""

from tsde.stats.published.basis import THETA_2_RANGE
from tsde.stats.simd.compiler import jit_inline
from tsde.stats.simd.functions import clip, exp, log
from tsde.stats.simd.lanes import Lanes

MIN_THETA_2, MAX_THETA_2 = THETA_2_RANGE

_PROPOSAL_SD = 0.01
# Page 1977: logit(Phi(z)) is approximately _PAGE_LINEAR z + _PAGE_CUBIC z^3.
_PAGE_LINEAR = 1.5976
_PAGE_CUBIC = 0.070566


@jit_inline
def propose_theta_2(theta_2: Lanes, quantile: Lanes) -> Lanes:
    """Return the `quantile` of the truncated normal distribution centered on `theta_2`."""
    mass_below = _normal_cdf((MIN_THETA_2 - theta_2) / _PROPOSAL_SD)
    z = _normal_quantile(mass_below + quantile * compute_mass_in_range(theta_2))
    return clip(theta_2 + _PROPOSAL_SD * z, MIN_THETA_2, MAX_THETA_2)


@jit_inline
def compute_mass_in_range(theta_2: Lanes) -> Lanes:
    """Return the mass in THETA_2_RANGE of the untruncated proposal centered on `theta_2`.

    The range is 50 standard deviations wide, so only its nearer end removes any mass.
    """
    half_range = (MAX_THETA_2 - MIN_THETA_2) / 2
    distance_to_end = half_range - abs(theta_2 - (MIN_THETA_2 + half_range))
    return _normal_cdf(distance_to_end / _PROPOSAL_SD)


@jit_inline
def _normal_cdf(z: Lanes) -> Lanes:
    """Return Page's approximation of the standard normal CDF, with an error below 0.0002."""
    return 1 / (1 + exp(-z * (_PAGE_LINEAR + _PAGE_CUBIC * z * z)))


@jit_inline
def _normal_quantile(probability: Lanes) -> Lanes:
    """Invert `_normal_cdf` by two Newton iterations on its cubic."""
    probability = clip(probability, 1e-7, 1 - 1e-7)
    logit = log(probability / (1 - probability))
    z = logit / (_PAGE_LINEAR + 0.11 * abs(logit))  # initial estimate
    for _ in range(2):
        residual = z * (_PAGE_LINEAR + _PAGE_CUBIC * z * z) - logit
        z -= residual / (_PAGE_LINEAR + 3 * _PAGE_CUBIC * z * z)
    return z
