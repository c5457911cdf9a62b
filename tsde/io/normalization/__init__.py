"""Read user-supplied size factors, offsets, lengths and spike-ins."""
