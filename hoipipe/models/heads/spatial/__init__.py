"""The two-direction spatial head."""
