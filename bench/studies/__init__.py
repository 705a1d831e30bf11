"""Measurements of one feature each. bench/run.sh runs those that need the peers."""
