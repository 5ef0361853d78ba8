"""Figures. Importing any module of this package loads matplotlib."""
