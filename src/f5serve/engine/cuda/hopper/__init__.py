"""Kernels in CUDA C++ for compute capability 9.0, compiled at first start by the NVRTC that PyTorch brings."""
