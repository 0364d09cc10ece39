"""Networks, presets and weights. Works on tensors; imports neither Ray nor rasterio."""
