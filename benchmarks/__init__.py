"""Times Concord beside its peers. Each `bench_NAME.py` has a `run()` that yields `Row`s."""
