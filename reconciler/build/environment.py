"""Jinja's sandbox, set up to write YAML safely and to remember which line wrote what."""

import base64
import hashlib
import json
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, wraps
from importlib.resources import files as package_files
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from reconciler.build.messages import Undefined, message_of, names_in
from reconciler.build.placeholders import Encoded, Placeholders, TemplateText
from reconciler.core import limits
from reconciler.core.problems import Failure, Location, failure
from reconciler.spec.scalars import as_text
from reconciler.spec.yaml_reader import Parsed, Text, decode, read_documents
from reconciler.spec.yaml_writer import write_documents

BUILTIN = "builtin/"
_LINE_MARK = re.compile("\ue002([0-9]+)\ue003")
# Their output is a value that filters work on, so it must not hold line marks.
_BUFFERED = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)


class Environment(ImmutableSandboxedEnvironment):
    """Templates are named by their path in the project, or `builtin/NAME`. For one thread at a time."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._placeholders = Placeholders()
        self._marked: list[Location] = []
        self._names: set[str] = set()
        super().__init__(
            loader=jinja2.FunctionLoader(self._source),
            undefined=Undefined,
            keep_trailing_newline=True,
            cache_size=-1,
            # Taking the context keeps Jinja from finalizing constants at compile time.
            finalize=jinja2.pass_context(lambda _, value: self._placeholders.make(value)),
            extensions=["jinja2.ext.loopcontrols"],
        )
        self._install_filters()

    def render(self, name: str, variables: Mapping[str, Any]) -> tuple[Text, list[Parsed]]:
        self._placeholders = Placeholders()
        try:
            chunks = []
            for chunk in self.get_template(name).generate(variables):
                self._placeholders.spend(len(chunk))
                chunks.append(chunk)
            text = self._without_marks(name, "".join(chunks))
            return text, read_documents(text, self._placeholders.fill)
        except Failure:
            raise
        except Exception as error:
            raise self._explain(name, error, variables) from None

    def concat(self, chunks: Iterable[str]) -> str:
        return TemplateText("".join(chunks))

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A key comes before a method, so that `spec.items` and `spec.values` are the user's."""
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(
            self._placeholders.text(obj) if isinstance(obj, TemplateText) else obj, attribute
        )

    def join_path(self, template: str, parent: str) -> str:
        if template.startswith(("/", "../")) or "/../" in template:
            raise jinja2.TemplateNotFound(template)
        beside = f"{parent.rpartition('/')[0]}/{template.removeprefix('./')}"
        return next((name for name in (f"templates/{template}", beside) if name in self._files), template)

    def _source(self, name: str) -> tuple[str, str, None] | None:
        if name in self._files:
            return decode(name, self._files[name]).content, name, None
        if re.fullmatch(rf"{BUILTIN}[\w.-]+\.j2", name):
            shipped = package_files(__package__) / "templates" / name.removeprefix(BUILTIN)
            return (shipped.read_text(encoding="utf-8"), name, None) if shipped.is_file() else None
        return None

    def _parse(self, source: str, name: str | None, filename: str | None) -> nodes.Template:
        tree = super()._parse(source, name, filename)
        self._names.update(names_in(tree))
        if name and name in self._files:
            for data in _printed_text(tree):
                *lines, last = data.data.split("\n")
                first = len(self._marked)
                self._marked += [Location(name, data.lineno + offset) for offset in range(len(lines))]
                data.data = "".join(f"{line}\ue002{first + i}\ue003\n" for i, line in enumerate(lines)) + last
        return tree

    def _without_marks(self, name: str, marked: str) -> Text:
        if "\ue002" not in marked:
            return Text(name, marked)
        origins = []
        origin = None
        for line in reversed(marked.split("\n")):
            if mark := _LINE_MARK.search(line):
                origin = self._marked[int(mark[1])]
            origins.append(origin)
        last = next(filter(None, origins), Location(name))
        return Text(name, _LINE_MARK.sub("", marked), tuple(each or last for each in reversed(origins)))

    def _explain(self, name: str, error: Exception, variables: Mapping[str, Any]) -> Failure:
        frames = [
            Location(frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename in self._files or frame.f_code.co_filename.startswith(BUILTIN)
        ]
        place = frames[-1] if frames else Location(name)
        if isinstance(error, jinja2.TemplateSyntaxError):
            place = Location(error.name or name, error.lineno)
        if isinstance(error, MemoryError):
            return failure(f"the template needs more than {limits.TEMPLATE_MEMORY // limits.MIB} MiB", place)
        if isinstance(error, RecursionError):
            return failure("the template includes or calls itself without end", place)
        message, hint = message_of(error, self._names, variables)
        return failure(message, place, hint)

    def _install_filters(self) -> None:
        indent, trim = self.filters["indent"], self.filters["trim"]
        # Output is the same on every run.
        del self.filters["random"], self.globals["lipsum"]
        self.filters |= {
            "quote": lambda value: self._encoded(as_text(self._placeholders.plain(value)), json.dumps),
            "tojson": self._to_json,
            "toyaml": lambda value: self._encoded(value, lambda data: write_documents([data]).rstrip("\n")),
            "b64encode": lambda value: base64.b64encode(as_text(value).encode()).decode(),
            "sha256": lambda value: hashlib.sha256(as_text(value).encode()).hexdigest(),
        }
        self.filters = {name: self._on_filled_text(function) for name, function in self.filters.items()}

        def indent_text(text: Any, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
            # A value is a one-line placeholder, so only its start is ever indented.
            lines = str.__str__(self._placeholders.make(text))
            return TemplateText(indent(lines, width, first, blank))

        self.filters |= {
            "indent": indent_text,
            "trim": lambda text, chars=None: (
                TemplateText(trim(text, chars)) if isinstance(text, TemplateText) else trim(text, chars)
            ),
            "safe": TemplateText,
        }

    def _to_json(self, value: Any, indent: int | None = None) -> Encoded:
        return self._encoded(value, partial(json.dumps, indent=indent))

    def _encoded(self, value: Any, encode: Callable[[Any], str]) -> Encoded:
        data = self._placeholders.plain(value)
        text = Encoded(encode(data))
        text.data = data
        return text

    def _on_filled_text(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def filled(*arguments: Any, **options: Any) -> Any:
            texts = (
                self._placeholders.text(each) if isinstance(each, TemplateText) else each
                for each in arguments
            )
            return function(*texts, **options)

        return filled


def _printed_text(node: nodes.Node) -> Iterator[nodes.TemplateData]:
    for child in node.iter_child_nodes():
        if isinstance(child, nodes.TemplateData):
            yield child
        elif not isinstance(child, _BUFFERED):
            yield from _printed_text(child)
