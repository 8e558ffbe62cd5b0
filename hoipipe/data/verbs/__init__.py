"""Verbs as text: the phrases that stand for actions, and the lists of verbs that users ask for."""
