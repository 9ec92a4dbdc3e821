"""The admin port: health, metrics and the status page.

Each worker sums up its `Activity`; the supervising process adds those up on a `Board`.
"""
