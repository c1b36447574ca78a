"""Follows a page of the manual as a reader would."""

import re
import subprocess


def follow(page, folder, env, skip=()):
    """Run its `sh` blocks in one shell. A block that starts with `# PATH` is saved there."""
    script = ["set -euxo pipefail"]
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if named := re.match(r"# (\S+\.\w+)\n", code):
            script.append(f"cat > {named[1]} <<'END'\n{code}END")
        elif language == "sh" and not any(part in code for part in skip):
            script.append(code)
        elif language == "python":
            script.append(f"python - <<'END'\n{code}END")
    ran = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=folder, env=env, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    return ran
