"""What scripts/lint.sh and .ci/run use to choose and run their checks."""
