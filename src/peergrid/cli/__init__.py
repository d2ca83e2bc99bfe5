"""The command line. Heavy libraries are imported by the commands that use them."""
