"""Statistics on numpy arrays. This package does not import xarray, zarr or Dask."""
