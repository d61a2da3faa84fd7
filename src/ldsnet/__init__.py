"""Image classifiers and detectors with LDS layers and closed-form recomputation."""
