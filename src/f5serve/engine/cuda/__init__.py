"""The `torch` engine on a GPU: a flow network as seven fused kernels a block, replayed from CUDA graphs."""
