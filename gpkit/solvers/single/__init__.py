"""One trait, one relationship and independent factors: the main job, tuned for speed."""
