"""The mel, text encoder, DiT and Vocos in plain PyTorch. In float32 they are the reference for every engine."""
