"""What users touch, in stages: `read`, `setup`, `run`, `results` and `show`. `cli` calls them."""
