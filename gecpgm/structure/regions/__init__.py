"""Regions and counting numbers for graphs whose junction tree would be too wide."""
