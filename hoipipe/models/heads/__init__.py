"""Networks that score person-object pairs.

Shapes are written with B images, N instances, P pairs, A actions and C channels. A backbone's map has
H × W cells, and its summary S values. An object has R² parts, and a person 17 keypoints.
"""
