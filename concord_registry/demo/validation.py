"""The demo's validation part."""

from concord_registry.demo.stage import Stage


def tell(stage: Stage) -> None:
    stage.heading("Validate it on new patients, at the frozen threshold")
    stage.run(
        "validate simulatin simulated/validation.csv --clinical simulated/validation-clinical.csv "
        "--response response --covariates age,grade "
        "-o validation.html --plots validation-plots --plot-format png"
    )
