from tests.trials.support import acting, keys, staffed, store  # noqa: F401
