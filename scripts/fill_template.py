#!/usr/bin/env python3
"""Fill the placeholders of a config.pbtxt. --help lists the flags."""

from f5serve.cli.main import main
from f5serve.cli.scripts.fill_template import app

if __name__ == "__main__":
    main(app, "fill_template.py")
