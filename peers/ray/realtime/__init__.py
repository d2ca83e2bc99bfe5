"""The real-time engine: async actors on the wall clock that call each other directly."""
