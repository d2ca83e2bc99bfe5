"""What a site can do on top of any grid policy. Each wraps the policy, or another layer."""
