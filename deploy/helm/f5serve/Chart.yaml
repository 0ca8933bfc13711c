apiVersion: v2
name: f5serve
description: F5-TTS on Triton, one pod a GPU, behind an OpenAI-compatible gateway
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
