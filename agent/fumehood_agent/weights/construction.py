"""Constructs a model, finds its weights, and gives them other values."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import torch

from fumehood_agent.driver.protocol import dtype_name
from fumehood_agent.weights.table import Weight
from fumehood_agent.weights.trace import TensorTrace, Version, ancestors_of, is_plain, note_values, view_of

Writer = Callable[[Any], None]  # gives a tensor its new values

_MOST_DEPTH = 32  # of attributes in attributes


class Construction:
    """`weights` lists the model's weights in the order of their making, and `origins` has the version of each.

    A weight is a tensor of floats that was registered on a module, or that the model holds, and that was not computed
    from another weight. So a transposed or folded copy is none, but what it was made from is, even if that is gone.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._trace = make, TensorTrace()
        self.model = self._trace.run(make)
        self._paths: dict[int, str] = {}  # of the modules that the model holds, by id
        self._attributes: dict[Version, str] = {}  # the names of tensors that are not registered
        self._visit(self.model, "", set(), 0)
        self._copies: dict[Version, list[tuple[Version, Any]]] = defaultdict(list)  # with their storages, by original
        for storage, version in list(self._trace.latest.items()):
            self._copies[version.original].append((version, storage))
        found = [(weight, origin) for origin in self._find_origins() for weight in self._described(origin)]
        found.sort(key=lambda pair: pair[0][0])
        self.weights = [weight for (_, weight), _ in found]
        self.origins = [origin for _, origin in found]

    def give(self, writers: Mapping[Version, Writer]) -> Any:
        """Returns the model, with new values in the weights of these origins."""
        is_repeated = self._must_repeat(writers)
        for origin, write in writers.items():
            if not is_repeated or origin.step is None:
                for version, storage in self._copies[origin]:
                    write(view_of(storage, version))
        if not is_repeated:
            return self.model
        self.model = storage = None
        self._copies.clear()
        if any(version.step for version in self._trace.latest.values()):
            gc.collect()  # the first model has a cycle, and two must not take memory at once
        return construct_with(self._make, writers)

    def _must_repeat(self, writers: Mapping[Version, Writer]) -> bool:
        """Whether something may have been computed from the old values.

        The trace does not see an extension read a tensor. What that gives back is data, or fills an empty tensor.
        """
        kept = (version for copies in self._copies.values() for version, _ in copies if version.step)
        has_unexplained = any(one.dtype.is_floating_point and (one.is_uninitialised or one.is_given) for one in kept)
        return bool(writers) and (has_unexplained or self._trace.has_gaps or any(origin.is_used for origin in writers))

    def _visit(self, thing: Any, path: str, seen: set[int], depth: int) -> None:
        if id(thing) in seen or depth > _MOST_DEPTH:
            return
        seen.add(id(thing))
        if is_plain(thing):
            version = self._trace.version_of(thing)
            self._attributes.setdefault(version, path)
            if version.step is None and thing.is_floating_point():  # as when a kernel's file made it on import
                note_values(version, view_of(thing.untyped_storage(), version))
        elif isinstance(thing, torch.nn.Module):
            self._paths[id(thing)] = path
            for name, tensor in (*thing._parameters.items(), *thing._buffers.items()):
                # A move to another device or dtype replaces a module's tensors, and calls no hook.
                self._trace.note_slot(thing, name, tensor)
        for name, part in _parts_of(thing, is_top=not depth):
            self._visit(part, f"{path}.{name}".lstrip("."), seen, depth + 1)

    def _find_origins(self) -> Iterator[Version]:
        tainted = set[Version]()  # the weights, and all that was computed from them
        for version in self._trace.versions:
            if not tainted.isdisjoint(version.parents):
                tainted.add(version)
            elif self._may_be_weight(version):
                tainted.add(version)
                yield version

    def _may_be_weight(self, version: Version) -> bool:
        is_kept = any(one is version for one, _ in self._copies.get(version.original, ()))
        if not version.dtype.is_floating_point or not (is_kept or version.is_read):
            return False
        if version.slot and version.slot.is_parameter:
            return True
        is_initialised = version.is_drawn or version.constant is not None
        return is_initialised and bool(version.slot or version in self._attributes)

    def _described(self, origin: Version) -> Iterator[tuple[int, Weight]]:
        """With its place in the order. If its layer was moved or copied whole, each copy counts in its stead."""
        if origin.copy_of:  # of a tensor without a name, so it starts a family of its own
            self._adopt_copies(origin)
        layers = [
            one for one, _ in self._copies[origin] if one.slot and origin.slot and one.slot[1:3] == origin.slot[1:3]
        ]
        named = {self._name_of(version): version for version in layers or [origin]}
        for name, version in named.items():
            slot = version.slot
            module = slot and slot.module()
            is_unread = isinstance(module, torch.nn.modules.batchnorm._NormBase) and module.training
            yield (
                version.order if len(named) > 1 else origin.order,
                Weight(
                    name=name,
                    layer=slot.layer if slot else "",
                    shape=origin.shape,
                    dtype=dtype_name(origin),
                    itemsize=origin.dtype.itemsize,
                    is_parameter=bool(slot and slot.is_parameter),
                    constant=origin.constant,
                    fingerprint=origin.fingerprint,
                    source=origin.order,
                    is_needed=bool(slot and slot.is_parameter) or not is_unread,
                ),
            )

    def _adopt_copies(self, origin: Version) -> None:
        family = self._copies[origin.original]
        self._copies[origin] = [
            (one, storage) for one, storage in family if one is origin or origin in ancestors_of(one)
        ]
        origin.is_used = origin.original.is_used

    def _name_of(self, version: Version) -> str:
        if not (slot := version.slot):
            return self._attributes[version]
        return f"{self._paths.get(id(slot.module()), slot.layer)}.{slot.attribute}".lstrip(".")


def construct_with(make: Callable[[], Any], actions: Mapping[Version, Callable[[Any], None]]) -> Any:
    """Construct again. Each action is called with the tensor of its version, as soon as that has been made."""
    return TensorTrace({version.step: action for version, action in actions.items() if version.step}).run(make)


def _parts_of(thing: Any, *, is_top: bool) -> list[tuple[Any, Any]]:
    """What may hold tensors. At the top that can be a Python module, whose function is the entry."""
    if isinstance(thing, list | tuple):
        return list(enumerate(thing))
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, type | FunctionType | torch.Tensor) or (isinstance(thing, ModuleType) and not is_top):
        return []
    attributes = getattr(thing, "__dict__", {})
    if not isinstance(thing, torch.nn.Module):
        return list(attributes.items()) if isinstance(attributes, dict) else []
    own = [(name, part) for name, part in attributes.items() if name not in ("_parameters", "_buffers", "_modules")]
    return [*thing._parameters.items(), *thing._buffers.items(), *thing._modules.items(), *own]
