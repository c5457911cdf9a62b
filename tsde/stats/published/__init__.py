"""DyNB as Äijö et al. 2014 published it: their section 2 and Algorithm 1 (see docs/paper.md)."""
