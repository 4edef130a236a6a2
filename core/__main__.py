"""`python -m obliq`."""

from obliq.cli.main import main

main()
