"""What every other part may use: errors, allowed values, ranks and random state. It imports nothing above it."""
