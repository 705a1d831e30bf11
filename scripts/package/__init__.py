"""Makes and checks the packages. scripts/release.sh is the entry point."""
