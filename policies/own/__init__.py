"""Users' own policies, queue orders and selectors: what they see, and how they are called."""
