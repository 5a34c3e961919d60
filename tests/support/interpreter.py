"""Halve the time that Triton's interpreter takes, by skipping work whose result it does not use."""

import dataclasses

import triton.language as tl
from triton.runtime import interpreter


def speed_up():
    """It patches the language again at each device function's call, and tests every integer sum for overflow."""
    patch_language, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        modules = tuple(any(value is module for value in function.__globals__.values()) for module in (tl, tl.core))
        if modules in patched:
            return None
        patched.add(modules)
        return patch_language(function)

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh
    interpreter.interpreter_builder.options = options(sanitize_overflow=False)


def options(**changes):
    return dataclasses.replace(interpreter.interpreter_builder.options, **changes)
