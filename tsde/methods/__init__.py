"""The statistical methods, behind one interface: arrays in, arrays out."""
