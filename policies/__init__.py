"""Pure scheduling decisions, and the types they decide on."""
