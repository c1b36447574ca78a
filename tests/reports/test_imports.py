import subprocess
import sys


def test_workflows_import_no_matplotlib_until_a_report_is_asked_for():
    modules = ["trials.assign", "trials.status", "validation.workflow", "validation.comparison"]
    imports = "".join(f"import concord_registry.{module}\n" for module in modules)
    script = f"{imports}import sys\nprint('matplotlib' in sys.modules)"
    ran = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert ran.stdout.strip() == "False", ran.stderr
