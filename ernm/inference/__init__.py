"""From a model to its posterior: starting values, checks, samplers and evidence."""
