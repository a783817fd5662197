"""Absorbed effects. `base.FixedEffects` is the interface; each other class here implements it."""
