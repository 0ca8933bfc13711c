"""A package, so that its modules share one browser, which closes before other tests run."""
