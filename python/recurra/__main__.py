"""Runs the command line: `python -m recurra`."""

from recurra._cli import main

main()
