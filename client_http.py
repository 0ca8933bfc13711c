#!/usr/bin/env python3
"""Speak one text through Triton's HTTP port. It takes the flags of upstream's client; see --help."""

from f5serve.cli.client_http import app
from f5serve.cli.main import main

if __name__ == "__main__":
    main(app, "client_http.py")
