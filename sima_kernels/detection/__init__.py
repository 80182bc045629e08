"""From a detector's heads to boxes. `docs/detection.md` is the guide."""
