"""The user's own functions and classes, taken apart so that a copy can have its own globals."""

import abc
import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, Generic, TypeAlias

from sketch_pe.core.naming import is_users_file

Namespace: TypeAlias = dict[str, Any]

# What Python makes anew for each class, and what would close a resource or register a class.
NOT_COPIED = frozenset({"_abc_impl", "__slotnames__", "__del__", "__init_subclass__"})

_is_users_file = functools.lru_cache(1024)(is_users_file)


def is_own(part: object) -> bool:
    """Whether it is a function, a class or a module that is not of any library."""
    if isinstance(part, FunctionType):
        file = part.__code__.co_filename
        return not file.startswith("<frozen") and _is_users_file(file)
    if isinstance(part, type):
        # A script that was run by its path is in no module.
        home = sys.modules.get(getattr(part, "__module__", ""))
        methods = (each for each in vars(part).values() if isinstance(each, FunctionType))
        return is_own(home) if home else any(map(is_own, methods))
    if type(part) is not ModuleType:
        return False
    file = vars(part).get("__file__") or ""
    return part.__name__ == "__main__" or (file.endswith(".py") and _is_users_file(file))


def is_copied(part: object) -> bool:
    """Whether it is code of the user's that can be made again, or a decorator around such code."""
    if isinstance(part, FunctionType):
        return is_own(part) or is_copied(vars(part).get("__wrapped__"))
    if not isinstance(part, type):
        return part is not None and is_copied(type(part))
    # Enums and other keys must stay equal to the original's, and errors must still be caught.
    hashing: object = part.__hash__
    is_plain = type(part) in (type, abc.ABCMeta) and hashing in (object.__hash__, None)
    if not (is_plain and is_own(part)) or issubclass(part, BaseException):
        return False
    hooked = (each for each in part.__mro__ if "__init_subclass__" in vars(each))
    return all(each in (object, Generic) or is_own(each) for each in hooked)


def variables_of(function: FunctionType) -> Iterator[tuple[Namespace, Namespace]]:
    """Its globals and those of the user's modules that it names, each with the values it names."""
    names, namespaces = _names_in(function.__code__), [function.__globals__]
    held: list[object] = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A variable that has no value yet.
            held.append(cell.cell_contents)
    for namespace in namespaces:
        yield namespace, (values := {name: namespace[name] for name in names if name in namespace})
        for each in (*held, *values.values()):
            is_module = type(each) is ModuleType and is_own(each)
            if is_module and not any(vars(each) is known for known in namespaces):
                namespaces.append(vars(each))


def members_of(kind: type) -> tuple[Namespace, Namespace]:
    """What describes a class, such as its slots and fields, and what a copy needs its own of."""
    fixed: Namespace = {}
    own: Namespace = {}
    for name, value in vars(kind).items():
        if name in NOT_COPIED or isinstance(value, GetSetDescriptorType | MemberDescriptorType):
            continue
        describes = name.startswith("__") and not hasattr(value, "__get__")
        (fixed if describes else own)[name] = value
    return fixed, own


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[str, ...]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return sum(inner, code.co_names)
