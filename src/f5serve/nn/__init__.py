"""Networks and tensor tools that model families share. In float32 they are the reference for every engine."""
