"""Seeded random programs, in which several clients work on a few names among faults and rivals.

`program` picks steps from `reading`, `writing`, `names`, `copying` and `machine`. A step calls a
public door on a `stage`, `world` records all that the call did, and `rules` judges that record.
"""
