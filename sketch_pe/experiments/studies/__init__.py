"""What to run: from a study file to checked data."""
