"""Rasters, vectors, tables and the store."""
