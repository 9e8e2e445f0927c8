"""From Hydra's config to a checked job, and from a config node to its object."""
