"""The `tensorrt` engine and the vocoder's plan, and the runner that the `trtllm` engine shares."""
