"""The `torch` engine on a GPU: the DiT as seven fused kernels a block, replayed from CUDA graphs."""
