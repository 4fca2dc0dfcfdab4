import sys
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from birdnd.errors import InputError, naming_what_to_install
from birdnd.inference import engine
from birdnd.installation import LEFT_OUT, package_of

REPOSITORY = Path(__file__).parents[1]


def test_the_light_install_and_its_extra_make_up_the_full_one():
    full, light = (WheelBuilder(str(REPOSITORY / each)).metadata for each in (".", "light"))
    rest = light.core.optional_dependencies["train"]
    assert sorted([*light.core.dependencies, *rest]) == sorted(full.core.dependencies)
    assert set(map(package_of, rest)) == set(LEFT_OUT.values())
    assert (light.name, light.version) == (full.name, full.version)


def test_only_a_package_that_is_left_out_gets_a_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"), naming_what_to_install():
        import pyarrow  # noqa: F401
    with pytest.raises(ModuleNotFoundError), naming_what_to_install():
        import no_such_module  # noqa: F401


def test_without_torch_a_machine_with_a_gpu_predicts_on_its_cpu(monkeypatch):
    monkeypatch.setattr(engine, "GPU_DRIVERS", ("/",))
    assert engine._may_have_gpu()
    monkeypatch.setitem(sys.modules, "torch", None)
    assert engine._device("auto") == "cpu"
