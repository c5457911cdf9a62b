"""DyNB, in its default and its published variant."""
