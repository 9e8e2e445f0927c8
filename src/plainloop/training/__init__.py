"""Train one job: open its folder, build its objects, call its loop, and score the result."""
