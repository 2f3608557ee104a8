"""Short names for kernels. C++ templates give them names of a thousand characters."""

import re

_SHORT_ARGUMENTS = 24
# torch has a few generic kernels, and what one does is in its arguments. The earlier pattern says more.
_PURPOSES = [
    re.compile(r"\b(?!gpu_kernel|launch_)(\w+?)_kernel(?:_cuda|_impl)?\("),
    re.compile(r"\b(\w+)_functor\b"),
    re.compile(r"\bCUDAFunctor(?:OnSelf|OnOther)?_(\w+)"),
    re.compile(r"\b(?![AB]?Unary|Binary)(\w+)(?:Functor|Ops)\b"),
]


def readable(full_name: str) -> str:
    """The outermost namespace and the function, with its template's arguments where they are short or telling."""
    scopes, arguments = split_name(full_name)
    name = "::".join(dict.fromkeys([scopes[0], scopes[-1]]))
    if scopes[0] == "at":
        purpose = next((match[1] for pattern in _PURPOSES if (match := pattern.search(arguments))), "")
        return f"{name}<{purpose}>" if purpose else name
    telling = re.fullmatch(r"\w+", arguments) or 0 < len(arguments) <= _SHORT_ARGUMENTS
    return f"{name}<{arguments}>" if telling else name


def split_name(full_name: str) -> tuple[list[str], str]:
    """The parts of the function's qualified name, and its template's arguments."""
    if mangled := _mangled_scopes(full_name):
        return mangled, ""
    text = re.sub(r"\(anonymous namespace\)::|<unnamed>::", "", full_name)
    outside, arguments, depth = "", "", 0
    for character in text:
        depth -= character == ">"
        if depth > 0:
            arguments += character
        elif character == "(":
            break
        elif character == "<":
            arguments = ""
        elif character != ">":
            outside += character
        depth += character == "<"
    # All before the last space is the return type.
    return (outside.split() or [full_name])[-1].split("::"), arguments.strip()


def _mangled_scopes(name: str) -> list[str]:
    """The demangler gives up on the longest names."""
    scopes: list[str] = []
    start = re.match(r"_Z(N?)L?", name)
    rest = name[start.end() :] if start else ""
    while start and (length := re.match(r"\d{1,4}", rest)) and (start[1] or not scopes):
        end = length.end() + int(length[0])
        scopes, rest = [*scopes, rest[length.end() : end]], rest[end:]
    return [scope for scope in scopes if not scope.startswith("_GLOBAL__N")]
