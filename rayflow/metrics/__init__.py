"""The papers' measures. Works on arrays; imports neither Ray nor rasterio."""
