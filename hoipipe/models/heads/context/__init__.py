"""The context head."""
