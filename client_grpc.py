#!/usr/bin/env python3
"""`f5serve bench run` under the name of upstream's gRPC client, whose flags it takes; see --help."""

from f5serve.cli.bench import client_grpc

if __name__ == "__main__":
    client_grpc()
