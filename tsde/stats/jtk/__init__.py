"""JTK: rank tests of whether two conditions order the time points equally (see docs/jtk.md).

A contrast has two sides: side 0 (x) is the reference, and side 1 (y) is the compared condition.
"""
