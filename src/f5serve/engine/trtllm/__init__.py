"""The `trtllm` engine: a checkpoint converter, and `trtllm-build` on the network in patch/."""
