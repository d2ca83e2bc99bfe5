"""The running system: peers, their messages, hosts and engines."""
