"""Finds where a street photo was taken. Works on arrays; imports neither Ray nor rasterio."""
