"""Run a method on a study. Each keyword is a field of the method's settings class."""

from collections.abc import Callable, Iterable

import xarray as xr

from tsde.execution.analyses import run_analysis
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.jtk.settings import JtkSettings
from tsde.settings import DEFAULT_DRAWS
from tsde.store.directory import Location


def dynb(
    study: xr.Dataset | Location,
    *,
    out: Location | None = None,
    reference: str | None = None,
    pairs: Iterable[str | tuple[str, str]] = (),
    own_baseline: bool = False,
    shared_baseline: bool = False,
    ignore_columns: Iterable[str] = (),
    covariates: Iterable[str] = (),
    factors: int | str = "auto",
    library_weights: str = "auto",
    composition: str = "auto",
    normalize: str = "ratios",
    draws: int = DEFAULT_DRAWS,
    time_scaling: bool = False,
    anchor_replicate: str | int | None = None,
    time_prior: str = "symmetric",
    method: str = "default",
    iterations: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    chunk_size: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> xr.DataTree:
    """Test each gene for a difference between the conditions' time courses.

    With one condition, the test is of a changing course against a flat one.

    Runs on the current Dask client, if there is one and the store is not in memory. Called again
    with the same study, settings and `out`, it resumes an unfinished analysis. Each `tissue` is
    analyzed separately; an invalid one is skipped, with a warning.

    Args:
        study: From `read` or `simulate`, or a directory that holds an imported study.
        out: The directory or URL for `study.zarr`. Without it, the results stay in memory.
        reference: The condition that fold changes are relative to. By default one with a name
            such as "control" or "WT", or else the first in the alphabet.
        pairs: With three or more conditions, those to test as well as all together, such as
            `[("ko", "wt")]` or `["ko:wt"]`; or "all". By default each against the reference.
        own_baseline: Do not share first-time samples between conditions. This is the default.
        shared_baseline: Use the samples of the first time as the baseline of every condition.
        ignore_columns: Columns of the sample sheet that are neither used nor checked; or "all",
            for all that have no role.
        covariates: Further columns of the sample sheet to adjust for. `batch` always is.
        factors: The number of hidden factors, such as unrecorded batches; "auto" estimates it.
        library_weights: "auto" gives noisy libraries less weight, and "none" does not.
        composition: "auto" corrects estimated size factors if many genes change in one direction,
            and "none" does not.
        normalize: "ratios" for DESeq's size factors, or "none".
        draws: Draws to keep from each of a gene's two chains. With 0 no chains run, and the
            table is the same but for `rhat` and `ess`.
        time_scaling: Estimate a time scale for each replicate, in each gene and condition.
        anchor_replicate: The replicate whose time scale is fixed. By default the most typical one.
        time_prior: "symmetric", under which a replicate is as likely ahead as behind, or
            "informative", which estimates the direction from all genes.
        method: "default", or "published" for the paper's Algorithm 1 and harmonic mean.
        iterations: Iterations of each chain of the published method. By default 100,000.
        seed: Seeds the chains. In the default method nothing else is random.
        workers: Threads, where there is no Dask client. By default one for each core.
        chunk_size: Genes in each task. It changes no result.
        progress: Called with the number of genes done, and the number in all.

    Returns:
        The analysis, opened lazily. Pass it to `results`; give ArviZ `posterior.to_dataset()`.
    """
    return run_analysis(DynbSettings.analysis_name, **locals())


def jtk(
    study: xr.Dataset | Location,
    *,
    out: Location | None = None,
    reference: str | None = None,
    pairs: Iterable[str | tuple[str, str]] = (),
    own_baseline: bool = False,
    shared_baseline: bool = False,
    ignore_columns: Iterable[str] = (),
    normalize: str = "ratios",
    seed: int = 0,
    workers: int | None = None,
    chunk_size: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> xr.DataTree:
    """Test each gene for a difference in how the conditions order the times.

    It ignores levels and amplitudes, so it suits two species or platforms. It accepts any values
    that are not negative, and missing ones. It runs, resumes and splits tissues as `dynb` does.

    Args:
        study: From `read` or `simulate`, or a directory that holds an imported study.
        out: The directory or URL for `study.zarr`. Without it, the results stay in memory.
        reference: The condition that each other is compared with. By default one with a name
            such as "control" or "WT", or else the first in the alphabet.
        pairs: With three or more conditions, those to test as well as all together, such as
            `[("ko", "wt")]` or `["ko:wt"]`; or "all". By default each against the reference.
        own_baseline: Do not share first-time samples between conditions. This is the default.
        shared_baseline: Use the samples of the first time as the baseline of every condition.
        ignore_columns: Columns of the sample sheet that are neither used nor checked; or "all",
            for all that have no role.
        normalize: "ratios" for DESeq's size factors, or "none".
        seed: Seeds the permutations.
        workers: Threads, where there is no Dask client. By default one for each core.
        chunk_size: Genes in each task. It changes no result.
        progress: Called with the number of genes done, and the number in all.

    Returns:
        The analysis, opened lazily. Pass it to `results`.
    """
    return run_analysis(JtkSettings.analysis_name, **locals())
