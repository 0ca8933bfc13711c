"""The `f5serve` command, one file a subcommand."""
