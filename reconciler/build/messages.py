"""Words for a template's error. Any value may be bound for a Secret, so only names are ever quoted."""

import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

import jinja2
from jinja2 import lexer, nodes

from reconciler.build.placeholders import Unusable
from reconciler.core.problems import did_you_mean

_REPR = re.compile(r"""(?<!\w)b?(['"])((?:\\.|(?!\1)[^\\])*)\1|(?<![\w.])\d[\d.]{2,}""")
# Python does not always escape the quotes inside what it quotes.
_QUOTED = re.compile(r"""(?<!\w)b?['"].*['"]|\d{3,}""", re.DOTALL)
_TAGS = ("autoescape", "block", "call", "filter", "for", "if", "macro", "raw", "set", "with")
_JINJA_WORDS = {
    *lexer.operators,
    *_TAGS,
    *(f"end{tag}" for tag in _TAGS),
    *("$", "as", "elif", "else", "import", "in", "name", "string", "integer", "float"),
    *("end of print statement", "end of statement block", "end of template"),
    *("dict", "list", "str", "int", "type", "function"),
}
_TAKE_A_NAME = ("attr", "groupby", "map", "reject", "rejectattr", "select", "selectattr")


class _Missing(str):
    """The message of an UndefinedError, with what was looked up, and where."""

    key: Any
    within: Any


class Undefined(jinja2.StrictUndefined):
    @property
    def _undefined_message(self) -> str:
        if self._undefined_hint:
            return self._undefined_hint
        message = _Missing(f"{self._undefined_name!r} is undefined")
        message.key, message.within = self._undefined_name, self._undefined_obj
        return message


def names_in(tree: nodes.Template) -> Iterator[str]:
    """What is written as the name of a variable, key, filter or template. Other literals are values."""
    for node in tree.find_all(nodes.Node):
        written = [getattr(node, field, None) for field in ("name", "attr", "template")]
        if isinstance(node, nodes.Getitem):
            written.append(node.arg)
        elif isinstance(node, nodes.Keyword):
            written += [node.key, node.value if node.key == "attribute" else None]
        elif isinstance(node, nodes.Filter) and node.name in _TAKE_A_NAME:
            written += node.args[:1]
        elif isinstance(node, nodes.FromImport):
            written += [each if isinstance(each, str) else each[0] for each in node.names]
        elif isinstance(node, nodes.Include) and isinstance(node.template, nodes.List):
            written += node.template.items
        for each in written:
            if isinstance(each, nodes.Const):
                yield from (str(each.value), *str(each.value).split("."))
            elif isinstance(each, str):
                yield each


def message_of(error: Exception, names: Set[str], variables: Mapping[str, Any]) -> tuple[str, str]:
    """A message and a hint. `names` are those that the templates wrote."""
    names = names | {variables.get("target") or ""}
    if isinstance(error, jinja2.TemplateNotFound):
        is_written = isinstance(error.name, str) and error.name in names
        name = error.name if is_written else "of the name that this line computes"
        return f"there is no template {name}", "it must lie in templates/ or specs/"
    if isinstance(error, jinja2.TemplateSyntaxError):
        return f"template: {_only(names, error.message or '')}", "wrap text that is not Jinja in {% raw %}"
    if error.args and isinstance(missing := error.args[0], _Missing):
        hint = "set it, or use default()"
        if str(missing.key) not in names:
            return "template: the key or index that this line computes is undefined", hint
        if isinstance(missing.within, dict):
            keys = {*names, *_keys_in(variables)}
            hint = did_you_mean(str(missing.key), (key for key in missing.within if key in keys), hint)
        return f"template: {missing}", hint
    if isinstance(error, Unusable):
        said = str(error)
    elif isinstance(error, jinja2.TemplateError):
        said = _only(names, str(error))
    elif isinstance(error, TypeError | AttributeError | ArithmeticError):
        said = _QUOTED.sub("…", str(error))
    else:
        # These quote values in every way, and also with no quotes.
        said = f"a filter or method cannot use the value that it was given ({type(error).__name__})"
    message, _, hint = said.partition("; ")
    return f"template: {message}", hint


def _only(names: Set[str], message: str) -> str:
    return _REPR.sub(
        lambda found: found[0] if found[2] in names or found[2] in _JINJA_WORDS else "…", message
    )


def _keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys_in(item)
