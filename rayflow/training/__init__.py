"""Losses and training steps for one device. Imports neither Ray nor rasterio."""
