"""Camera conventions and the geo-transformation. Works on tensors."""
