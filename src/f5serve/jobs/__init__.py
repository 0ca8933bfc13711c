"""Batch jobs: books and manifests, spoken through a store of finished chunks."""
