"""The pretrained networks that ship with hoipipe. Importing one imports torch."""
