"""The zarr store: one study, and a group for each analysis of it (see docs/store.md)."""
