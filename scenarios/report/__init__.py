"""The last stage: reports, exports and explanations, made from stored results."""
