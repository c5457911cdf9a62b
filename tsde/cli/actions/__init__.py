"""The implementation of each command. It is imported only when that command runs."""
