"""What people look at: the viewer, evidence pages, exports and score tables."""
