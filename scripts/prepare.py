#!/usr/bin/env python3
"""Download the model, or build its engine or its vocoder. --help lists the flags."""

from f5serve.cli.main import main
from f5serve.cli.scripts.prepare import app

if __name__ == "__main__":
    main(app, "prepare.py")
