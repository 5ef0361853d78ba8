"""Compiled linear algebra, and the compiler's set-up."""
