"""Imports that wait for their first use, so that a program loads only what it needs.

    if TYPE_CHECKING:
        from anabranch.runtime.meeting import met
    else:
        met = later("anabranch.runtime.meeting", "met")

Such a name may be called, asked for an attribute or given to `isinstance`, and nothing else.
It is for the ways in. What a step, a failure or the closing of an engine needs comes the usual way.
"""

import sys
from importlib import import_module
from typing import Any


class later:
    """Stands in for a module, or for a name in one, under that same name.

    Its first use puts the real thing in its place, so the uses after that cost nothing.
    """

    def __init__(self, module: str, name: str = "") -> None:
        self.__module, self.__name = module, name
        self.__scope = sys._getframe(1).f_globals

    def __load(self) -> Any:
        module = import_module(self.__module)
        found = getattr(module, self.__name) if self.__name else module
        if self.__scope.get(own := self.__name or self.__module.rpartition(".")[2]) is self:
            self.__scope[own] = found
        return found

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self.__load(), attribute)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__load()(*args, **kwargs)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self.__load())
