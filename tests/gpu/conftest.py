import shutil
import sys

import pytest


@pytest.fixture(autouse=True)
def linux_with_a_c_compiler():
    from gpu.stand_in import HAS_GPU

    if not HAS_GPU and (sys.platform != "linux" or not shutil.which("cc")):
        pytest.skip("The stand-in for the driver needs Linux and a C compiler.")
