"""Files of time and value, for carbon and prices."""
