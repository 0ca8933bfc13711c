#!/usr/bin/env python3
"""Export Vocos or BigVGAN to ONNX. --help lists the flags."""

from f5serve.cli.main import main
from f5serve.cli.scripts.export_vocoder import app

if __name__ == "__main__":
    main(app, "export_vocoder_to_onnx.py")
