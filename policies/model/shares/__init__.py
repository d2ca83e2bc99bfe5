"""Usage agreements: who may take how much of a site."""
