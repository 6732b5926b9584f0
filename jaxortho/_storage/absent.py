"""What a file cannot hold, since it holds no code: a user's function, and another library's prior."""

from typing import Any, NoReturn

from jaxortho._runtime.exceptions import DataError


class AbsentFunction:
    """It keeps the values by which the real one is known, so that they outlast being saved again."""

    def __init__(self, probe: Any = None) -> None:
        self.probe = probe

    def __call__(self, *_: Any) -> NoReturn:
        raise DataError("The model's function is not saved. Hand it back: jo.load(path, function=f).")


class AbsentPrior:
    def __init__(self, name: str) -> None:
        self.name = name

    def log_prob(self, value: Any) -> NoReturn:
        raise DataError(f"The prior {self.name} came from another library, and was not saved.")
