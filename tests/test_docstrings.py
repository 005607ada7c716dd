import inspect

import pytest
from numpydoc.validate import validate

import nilearn_glag

# Layout rules, and the optional sections "Extended Summary" and "See Also".
IGNORED_CHECKS = {"GL01", "ES01", "SA01", "SA04"}


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def list_public_objects():
    """Return the public functions and classes, and the public methods that this package defines on them."""
    objects = {}
    for module in (nilearn_glag, nilearn_glag.plotting):
        for name in set(module.__all__) - {"plotting"}:
            objects[f"{module.__name__}.{name}"] = owner = getattr(module, name)
            for method_name, method in inspect.getmembers(owner, is_method) if inspect.isclass(owner) else ():
                if not method_name.startswith("_") and (getattr(method, "__module__", "") or "").startswith(
                    "nilearn_glag"
                ):
                    objects[f"{module.__name__}.{name}.{method_name}"] = method
    return objects


PUBLIC_OBJECTS = {
    name: each
    for name, each in list_public_objects().items()
    if not (inspect.isclass(each) and issubclass(each, Exception))
} | {"nilearn_glag.InputError": nilearn_glag.InputError}


@pytest.mark.parametrize("name", sorted(PUBLIC_OBJECTS))
def test_docstring_is_complete(name):
    public_object = PUBLIC_OBJECTS[name]
    errors = dict(validate(name)["errors"])
    assert not {code: message for code, message in errors.items() if code not in IGNORED_CHECKS}
    assert "+SKIP" not in public_object.__doc__
