"""What is made to be looked at: the HTML report, and `predict`'s pictures."""
