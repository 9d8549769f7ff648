"""`python -m pentad` is the `pentad` command."""

from pentad.cli import main

main()
