"""What a policy is worth: `evaluate`, `compare`, their results and their files."""
