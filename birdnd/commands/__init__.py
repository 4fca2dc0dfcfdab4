"""The command line: its help, and a thin verb for each command."""
