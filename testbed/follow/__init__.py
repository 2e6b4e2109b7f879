"""`clickwit follow` at work on a real cluster: a running follower, the indexes that it fills, and the model test."""
