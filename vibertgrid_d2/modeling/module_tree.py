"""Copying and editing of a module tree, and detection of the user-defined modules in it."""

import inspect
from collections.abc import Iterator

from torch import nn

_LIBRARY_PACKAGES = ("vibertgrid_d2", "detectron2", "timm", "torch", "transformers")
_METHODS_UNUSED_IN_INFERENCE = {"__init__", "from_config", "compute_losses"}

# These modules call their child layers. Others, such as `nn.MultiheadAttention`, may read a child's weight instead.
_TRAVERSABLE_PACKAGES = ("vibertgrid_d2", "timm", "transformers")
_TRAVERSABLE_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def copy_module_tree[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    """Copy a module and its submodules without copying any tensor.

    Replacing a submodule, parameter or buffer of the copy, or changing its mode, does not affect the original.

    Args:
        module: The root of the tree.
    """
    # `copy.copy` fails on a module with parametrizations, and TorchScript's containers are not dictionaries.
    module_copy = object.__new__(type(module))
    vars(module_copy).update(
        nn.Module.__getstate__(module),
        _parameters=dict(module._parameters.items()),
        _buffers=dict(module._buffers.items()),
        _modules=dict(module._modules.items()),
    )
    for name, child in module._modules.items():
        if child is not None:
            replace_submodule(module_copy, name, copy_module_tree(child))
    return module_copy


def replace_submodule(root: nn.Module, name: str, replacement: nn.Module) -> None:
    """Replace a submodule, also in its parent's plain lists, such as `lateral_convs` of Detectron2's FPN.

    Args:
        root: The root of the tree.
        name: The dotted name of the submodule, relative to `root`.
        replacement: The new submodule.
    """
    parent_name, _, child_name = name.rpartition(".")
    parent = root.get_submodule(parent_name)
    child = parent._modules[child_name]
    parent._modules[child_name] = replacement
    attributes = vars(parent)
    for attribute_name, value in attributes.items():
        if type(value) is list and any(element is child for element in value):
            # A new list, because a copied module shares this one with the original.
            attributes[attribute_name] = [replacement if element is child else element for element in value]


def is_customized(module: nn.Module) -> bool:
    """Return whether user code can affect a module's own inference.

    That is the case if the module has a forward hook, or if a user-defined class or the instance overrides a method
    other than `__init__`, `from_config` and `compute_losses`. A user-defined `nn.Module` overrides `forward`.

    Args:
        module: The module. Its submodules are not examined.
    """
    if module._forward_hooks or module._forward_pre_hooks:
        return True
    library_class = _get_library_class(module)
    attribute_names = set(vars(module))
    for module_class in type(module).__mro__:
        if module_class is library_class:
            break
        attribute_names.update(vars(module_class))
    attribute_names -= _METHODS_UNUSED_IN_INFERENCE
    return any(inspect.isroutine(getattr(library_class, name, None)) for name in attribute_names)


def iterate_replaceable_leaves(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the leaves of a tree in registration order. A module whose children cannot be replaced counts as a leaf.

    Args:
        module: The root of the tree, which is not yielded.
        prefix: The prefix of the yielded names.

    Yields:
        The dotted name and the module of each leaf.
    """
    if not _has_replaceable_children(module):
        return
    for name, child in module.named_children():
        if _has_replaceable_children(child):
            yield from iterate_replaceable_leaves(child, f"{prefix}{name}.")
        else:
            yield prefix + name, child


def _has_replaceable_children(module: nn.Module) -> bool:
    if not module._modules or is_customized(module):
        return False
    library_class = _get_library_class(module)
    return library_class in _TRAVERSABLE_CONTAINERS or _get_package(library_class) in _TRAVERSABLE_PACKAGES


def _get_library_class(module: nn.Module) -> type:
    """Return the most derived class of `module` that is not user-defined."""
    return next(base for base in type(module).__mro__ if _get_package(base) in _LIBRARY_PACKAGES)


def _get_package(module_class: type) -> str:
    return module_class.__module__.partition(".")[0]
