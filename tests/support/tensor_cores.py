"""The devices that have Tensor Cores, for tests that need them."""

import pytest

with_tensor_cores = pytest.mark.parametrize("where", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
