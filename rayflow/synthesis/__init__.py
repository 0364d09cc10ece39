"""From a surface and viewpoints to finished panoramas, on one device."""
