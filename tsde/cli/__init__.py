"""The command line. It imports the other layers only when a command runs, so help is fast."""
