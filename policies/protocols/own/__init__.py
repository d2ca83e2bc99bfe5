"""Users' own protocols, queue orders and selectors: what they see, and how they are called."""
