"""Writes docs/api.md from the docstrings of the public names: python scripts/api_reference.py"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import resultstore

PAGE = Path(__file__).parent.parent / "docs/api.md"
HEADER = """# Python API

Every name that `resultstore` exports. `scripts/api_reference.py` writes this page from the docstrings."""
# Errors and constants are found by their type.
GROUPS = {
    "The store": "Store",
    "Loggers": "SQLLogger UnifiedLogger Logger JsonLogger CSVLogger TFLogger NoopLogger TbWriter "
    "flatten_dict pretty_print to_tf_values",
    "Rich values": "Histogram Image Audio Video Table File Attachment",
    "Result objects": "Best Trial Comparison ExampleComparison",
    "Tune's classes": "ExperimentAnalysis unnest_checkpoints CLIReporter JupyterNotebookReporter TuneReporterBase "
    "ProgressReporter trial_progress_str trial_errors_str memory_debug_str",
    "The tabular logger": "tabular",
    "Debug helpers": "debug",
}
# Users are handed these, and never construct them.
RETURNED_ONLY = {"Attachment", "Best", "Comparison", "ExampleComparison", "Trial"}
# Our other modules call these, so they have no underscore. They may change in any release.
INTERNAL = {
    *(f"Attachment.{name}" for name in ("content", "description", "hold", "is_large", "source")),
    *("Histogram.of_nothing", "SQLLogger.recorder", "SQLLogger.without_secrets", "Store.snapshot"),
}
PUBLIC = {name: getattr(resultstore, name) for name in resultstore.__all__}
_SECTION = re.compile(r"^([A-Z][a-z]+):\n((?:(?: +.*)?(?:\n|\Z))+)", re.MULTILINE)
_LISTS = ("Args", "Attributes", "Raises")


def is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def is_constant(thing):
    return isinstance(thing, str | int | tuple | dict)


def entries(name, thing):
    """Yield the dotted name and the object of a function, class or module, and then of each public member."""
    yield name, thing
    if inspect.ismodule(thing):
        members = {f"{name}.{member}": getattr(thing, member) for member in thing.__all__}
        yield from ((dotted, value) for dotted, value in members.items() if value not in PUBLIC.values())
    elif inspect.isclass(thing) and not is_error(thing):
        for member in vars(thing):
            value, dotted = getattr(thing, member), f"{name}.{member}"
            is_code = inspect.isroutine(value) or isinstance(value, property | cached_property)
            if is_code and not member.startswith("_") and dotted not in INTERNAL:
                yield dotted, value


def docstring(thing):
    """A method's own or inherited docstring. A class has only its own, followed by that of its `__init__`."""
    if not inspect.isclass(thing):
        return inspect.getdoc(thing) or ""
    texts = thing.__doc__, "__init__" in vars(thing) and thing.__init__.__doc__
    return "\n\n".join(inspect.cleandoc(text) for text in texts if text)


def public_bases(thing):
    return [base for base in thing.__mro__[1:] if base in PUBLIC.values()] if inspect.isclass(thing) else []


def parameters(name, thing):
    """The parameters that a user passes, or None for what a user does not call."""
    if not callable(thing) or name in RETURNED_ONLY or is_error(thing):
        return None
    found = inspect.signature(thing).parameters.values()
    return [parameter.replace(annotation=parameter.empty) for parameter in found if parameter.name != "self"]


def list_items(body):
    """The names and the text of each entry in a section such as `Args:`."""
    items = re.split(r"\n(?=\S)", inspect.cleandoc(f"\n{body}"))
    return [(names.split(", "), text) for names, _, text in (" ".join(item.split()).partition(": ") for item in items)]


def explained_arguments(name, thing):
    """The names with an entry under `Args:`, or in backticks, in a docstring or in those that it overrides."""
    owner, _, member = name.partition(".")
    bases = public_bases(PUBLIC[owner])
    overridden = [getattr(base, member) for base in bases if hasattr(base, member)] if member else bases
    text = "\n\n".join(map(docstring, (thing, *overridden)))
    items = [item for title, body in _SECTION.findall(text) if title == "Args" for item in list_items(body)]
    listed = {argument.lstrip("*") for arguments, explanation in items if explanation for argument in arguments}
    return listed | set(re.findall(r"`\**(\w+)[`=]", text))


def _section_markdown(section):
    title, body = section.groups()
    if title not in _LISTS:
        return f"**{title}:** " + inspect.cleandoc(f"\n{body}") + "\n\n"
    items = [f"- {', '.join(f'`{name}`' for name in names)}: {text}\n" for names, text in list_items(body)]
    return f"**{title}:**\n\n{''.join(items)}\n"


def _value_text(value):
    """A `repr` that names no module and no memory address."""
    return re.sub(r"<(?:class '[\w.]*?(\w+)'|[^<>]* at 0x\w+)>", lambda found: found[1] or "...", str(value))


def _entry_markdown(name, thing):
    if is_constant(thing):
        return [f"`{name} = {_value_text(repr(thing))}`"]
    blocks = [f"{'####' if '.' in name else '###'} `{name}`"]
    if (found := parameters(name, thing)) is not None:
        blocks.append(f"`{name}{_value_text(inspect.Signature(found))}`")
    bases = thing.__bases__ if is_error(thing) else public_bases(thing)[:1]
    if bases:
        blocks.append(f"Derives from {' and '.join(f'`{base.__name__}`' for base in bases)}.")
    return [*blocks, _SECTION.sub(_section_markdown, docstring(thing)).strip()]


def page():
    """The text of docs/api.md."""
    groups = {title: names.split() for title, names in GROUPS.items()}
    groups["Errors"] = sorted(name for name, thing in PUBLIC.items() if is_error(thing))
    groups["Constants"] = sorted(name for name, thing in PUBLIC.items() if is_constant(thing))
    if unplaced := set(PUBLIC).difference(*groups.values()):
        raise LookupError(f"Add {', '.join(sorted(unplaced))} to GROUPS in scripts/api_reference.py.")
    blocks = [HEADER]
    for title, names in groups.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += [block for entry in entries(name, PUBLIC[name]) for block in _entry_markdown(*entry)]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
