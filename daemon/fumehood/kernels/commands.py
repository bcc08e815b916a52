"""Puts a case's parameters into shell commands, each as one word whatever it holds."""

import json
import re
import shlex
from collections.abc import Mapping

_PLAIN = re.compile(r"[A-Za-z0-9_.+/-]{1,64}")
_PIECE = re.compile(r"""\$\{\w+\}|\{(\w+)\}|\$\(\(|\$\(|\$\w+|<(?=<-?[ \t]*(["'\\]?)(\w+))|[\s\S]""")
_CLOSER = {"(": ")", "$((": ")", "#": "\n"}
_HERE, _LITERAL_HERE = "<<", "<<'"
# How a variable is named in each context, if not as "${name}".
_REFERENCE = {"'": "'\"${%s}\"'", '"': "${%s}", "$((": "${%s}", _HERE: "${%s}"}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def expand(command: str, params: Mapping[str, object]) -> str:
    """Replace each {name} that is a parameter. Other braces, and ${name}, are left alone.

    An awkward value travels in a shell variable, so it is never parsed, wherever in quotes it stands.
    """
    if not any(f"{{{name}}}" in command for name in params):
        return command
    variables: dict[str, str] = {}
    shell, pieces = _Shell(command), [""]
    for match in _PIECE.finditer(command):
        piece, name = match[0], match[1]
        if name in params and not shell.is_escaped:
            piece = as_text(params[name])
            # It would become part of a variable's name, or the number of a descriptor.
            would_join = pieces[-1].startswith("$") or command.startswith(("<", ">"), match.end())
            if shell.inside != _LITERAL_HERE and (would_join or not _PLAIN.fullmatch(piece)):
                variables[f"_param_{name}"] = piece
                piece = _REFERENCE.get(shell.inside, '"${%s}"') % f"_param_{name}"
        else:
            shell.read(match)
        pieces.append(piece)
    return "".join(f"{name}={shlex.quote(value)}; " for name, value in variables.items()) + "".join(pieces)


class _Shell:
    """Follows a command far enough to know which quoting holds at each point."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._context = [""]  # the open quotes, parentheses, comment and here-document
        self._documents: list[tuple[str, str]] = []  # the kind and the last line of those that have not ended
        self.is_escaped = False

    @property
    def inside(self) -> str:
        return self._context[-1]

    def read(self, match: re.Match[str]) -> None:
        piece, was_escaped = match[0], self.is_escaped
        self.is_escaped = piece == "\\" and not was_escaped and self.inside not in ("'", "#", _LITERAL_HERE)
        if not was_escaped:
            self._track(match)
            if piece == "\n" and self._documents:
                self._begin_line(match.end())

    def _track(self, match: re.Match[str]) -> None:
        piece, inside = match[0], self.inside
        if piece == _CLOSER.get(inside, inside):
            self._context.pop()
        elif inside in ("'", "#", _LITERAL_HERE):
            pass
        elif piece in ("$(", "$((", "`"):
            self._context += {"$(": ["("], "$((": ["(", "$(("], "`": ["`"]}[piece]
        elif inside == "$((":
            self._context += ["$(("] * (piece == "(")
        elif inside not in ('"', _HERE):
            if match[3]:
                self._documents.append((_LITERAL_HERE if match[2] else _HERE, match[3]))
            elif piece in ("'", '"', "(") or (piece == "#" and self._command[: match.start()][-1:] in " \t\n;&|("):
                self._context.append(piece)

    def _begin_line(self, at: int) -> None:
        kind, last_line = self._documents[0]
        if self.inside in ("", "(", "`"):
            self._context.append(kind)
        if self.inside == kind and self._command[at:].partition("\n")[0].lstrip("\t") == last_line:
            self._context.pop()
            del self._documents[0]
