"""Run the command line as `python -m certidyn`."""

from certidyn.cli import main

main()
