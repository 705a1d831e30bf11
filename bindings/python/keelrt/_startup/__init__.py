"""What runs as a Python process starts. Its files are also imported on their own, without the package."""
