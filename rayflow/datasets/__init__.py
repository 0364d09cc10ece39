"""Turns the public data behind the default model into small, labelled training packs."""
