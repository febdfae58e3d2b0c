"""Let scripted modules and functions stand among ordinary ones."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

import torch
from torch import nn
from torch.jit import ScriptModule

from conversion.sources.pytorch.scripted.interpreter import interpret
from conversion.sources.pytorch.scripted.operators import as_tensors
from tf_runtime.errors import InputError


class _Script:
    """A method or a function. TorchScript runs it, unless something is watching the calls that it makes."""

    def __init__(self, code: Any, owner: object = None) -> None:
        self._code, self._owner = code, owner
        parameters = [
            Parameter(
                argument.name,
                Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else Parameter.empty,
            )
            for argument in code.schema.arguments[owner is not None :]
        ]
        self.__signature__ = inspect.Signature(parameters)

    def __call__(self, *args: object, **kwargs: object) -> object:
        if not torch._C._is_torch_function_mode_enabled():
            with torch.jit.optimized_execution(False):  # which would fuse operators after a few calls
                return self._code(*args, **kwargs)
        return self.interpreted(*args, **kwargs)

    def interpreted(self, *args: object, **kwargs: object) -> object:
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        owner = [] if self._owner is None else [self._owner]
        return as_tensors(interpret(self._code.graph, [*owner, *bound.arguments.values()]))


class _Scripted(nn.Module):
    """The tracer must not see the scripted module itself, so it is no child of this one."""

    def __init__(self, script: ScriptModule) -> None:
        super().__init__()
        vars(self).update(_script=script, training=False)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._script, name)
        if isinstance(found, torch._C.ScriptMethod):
            return _Script(found, self._script._c)
        return _wrapped(found) if isinstance(found, ScriptModule) else found


def _wrapped(script: ScriptModule) -> nn.Module:
    module = _Scripted(script)
    if script._c._has_method("forward"):
        module.forward = _Script(script._c._get_method("forward"), script._c)
    return module


@contextlib.contextmanager
def unscripted(module: nn.Module) -> Iterator[nn.Module]:
    """The module, with an ordinary one in the place of each that is scripted."""
    if isinstance(module, ScriptModule):
        if not module._c._has_method("forward"):
            raise InputError("the scripted module has no forward()")
        yield _wrapped(module)
        return
    parents = [layer for layer in module.modules() if not isinstance(layer, ScriptModule)]
    children = [(parent, dict(parent._modules)) for parent in parents]
    try:
        for parent, own in children:
            parent._modules.update({name: _wrapped(x) for name, x in own.items() if isinstance(x, ScriptModule)})
        yield module
    finally:
        for parent, own in children:
            parent._modules.update(own)


@contextlib.contextmanager
def functions_interpreted() -> Iterator[None]:
    """For the functions under @torch.jit.script that ordinary code calls."""
    function_type: Any = torch.jit.ScriptFunction
    original = function_type.__call__
    function_type.__call__ = lambda code, *args, **kwargs: _Script(code).interpreted(*args, **kwargs)
    try:
        yield
    finally:
        function_type.__call__ = original
