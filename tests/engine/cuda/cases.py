"""Parameters for the tests of kernels, in only the combinations that some machine can run."""

from itertools import product

import pytest


def on_gpu(value, id=None):
    return pytest.param(value, marks=pytest.mark.gpu, id=id)


def for_each_kernel_set(**axes):
    """Parametrise over `kernel_set` and every axis, whose values may be `on_gpu`.

    The interpreter runs only where there is no GPU, and Hopper's kernels leave a `spec` with qk_norm to the others.
    """
    axes = {"kernel_set": ["interpreted", on_gpu("portable"), on_gpu("hopper")], **axes}
    columns = [[each if hasattr(each, "marks") else pytest.param(each) for each in axis] for axis in axes.values()]
    cases = []
    for case in product(*columns):
        values = {name: each.values[0] for name, each in zip(axes, case, strict=True)}
        marks = [mark for each in case for mark in each.marks]
        if values["kernel_set"] == "interpreted" and marks:
            continue
        if values["kernel_set"] == "hopper" and "spec" in values and values["spec"].qk_norm:
            continue
        name = "-".join(each.id or str(each.values[0]) for each in case)
        cases.append(pytest.param(*values.values(), marks=marks, id=name))
    return pytest.mark.parametrize(list(axes), cases, indirect=["kernel_set"])
