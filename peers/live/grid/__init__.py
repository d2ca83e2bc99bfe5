"""The processes of a live grid on Ray, and the calls between them."""
