"""Effects, adjusted means, contrasts and slopes.

Each is a linear combination of averaged design rows, so it does not depend on the contrast coding or the basis.
"""
