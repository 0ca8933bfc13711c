#!/usr/bin/env python3
"""Convert a checkpoint for trtllm-build. --help lists the flags."""

from f5serve.cli.main import main
from f5serve.cli.scripts.convert_checkpoint import app

if __name__ == "__main__":
    main(app, "convert_checkpoint.py")
