import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import second


@pytest.fixture(scope="session")
def there():
    """Calls a function in a process where `auto` is the second device."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), second.set_up) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result(timeout=900)
