"""`python -m f5serve` is the `f5serve` command."""

from f5serve.cli.main import main

main()
