"""Readers of custom labels in JSON: Label Studio's export, and fredzzhang's and PPDM's layouts."""
