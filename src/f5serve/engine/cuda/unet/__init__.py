"""The U-Net on the fused kernels."""
