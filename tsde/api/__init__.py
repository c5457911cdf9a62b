"""The public names. Each is also `tsde.<name>`."""

from tsde.api.analyses import dynb, jtk
from tsde.api.jobs import Job, JobStatus, attach, submit
from tsde.api.notebook import register_html_formatters
from tsde.api.plots import (
    plot_clusters,
    plot_evidence,
    plot_gene,
    plot_heatmap,
    plot_samples,
    plot_time_differences,
    plot_tissues,
    report_html,
)
from tsde.api.studies import read, simulate, to_anndata
from tsde.api.tables import (
    curves,
    fold_changes,
    gene_sets,
    hits,
    ranked_genes,
    replicate_summary,
    results,
    time_differences,
)
from tsde.errors import ClusterError, InputError, JobError, StoreError, TsdeError
from tsde.summary.screen import genes_by_tissue, tissue_summary

__all__ = [
    "ClusterError",
    "InputError",
    "Job",
    "JobError",
    "JobStatus",
    "StoreError",
    "TsdeError",
    "attach",
    "curves",
    "dynb",
    "fold_changes",
    "gene_sets",
    "genes_by_tissue",
    "hits",
    "jtk",
    "plot_clusters",
    "plot_evidence",
    "plot_gene",
    "plot_heatmap",
    "plot_samples",
    "plot_time_differences",
    "plot_tissues",
    "ranked_genes",
    "read",
    "replicate_summary",
    "report_html",
    "results",
    "simulate",
    "submit",
    "time_differences",
    "tissue_summary",
    "to_anndata",
]

register_html_formatters()
