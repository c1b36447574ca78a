"""The public surface of the contracts."""

import subprocess
import sys

import pytest

import concord_contracts

pytestmark = pytest.mark.fast


@pytest.mark.parametrize("name", concord_contracts.__all__)
def test_each_public_name_is_the_contracts_own(name):
    found = getattr(concord_contracts, name)
    modules = [m for key, m in sys.modules.items() if key.startswith("concord_contracts.")]
    assert any(vars(module).get(name) is found for module in modules)


def test_other_names_are_not_offered():
    with pytest.raises(ImportError):
        from concord_contracts import union  # noqa: F401


def test_what_a_plugins_entry_module_needs_imports_no_numpy():
    code = "from concord_contracts import Command, Host, InputError, Reader, hookimpl; import sys"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'numpy' not in sys.modules"], check=True)
