"""A site that behaves like a real batch system: small rules that combine in one scheduler."""
