"""Plan a job, build its Dask graph, and run it on threads or on a cluster."""
