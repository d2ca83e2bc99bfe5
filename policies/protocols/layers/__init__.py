"""What a site can do on top of any protocol. Each layer wraps the protocol, or another layer."""
