"""`make bench`: each module has a `run(report, root)`, and measures the product beside a peer in the same run."""
