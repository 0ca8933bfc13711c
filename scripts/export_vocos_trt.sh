#!/usr/bin/env bash
# Build the vocoder's plan: export_vocos_trt.sh ONNX_PATH ENGINE_PATH
exec python3 -m f5serve.cli.scripts.compile_vocoder "$@"
