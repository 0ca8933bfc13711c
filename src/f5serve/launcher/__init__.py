"""`f5serve serve`: the model repository, and the processes that serve it."""
