import pytest

from concord_registry import Registry


@pytest.fixture(scope="session")
def scorer(template):
    """The verified signature of `sim:1`, for tests that need no record."""
    return Registry(template)._context.load("sim:1")[1]


@pytest.fixture(scope="session")
def values(scorer, new_patients):
    return new_patients.expression[scorer.reads].to_numpy()


@pytest.fixture
def load_model():
    """Load a version as an MLflow user would."""
    import mlflow

    def load(store, version):
        mlflow.set_tracking_uri(f"sqlite:///{store}/mlflow.db")
        return mlflow.pyfunc.load_model(f"models:/{version}")

    yield load
    mlflow.set_tracking_uri(None)
