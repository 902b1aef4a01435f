"""What a ref may mean. Git's own rules put a tag before a branch, so git is only ever given exact names."""

import re

from reconciler.core.problems import failure

_SHORT_ID = 7


def split_ref(ref: str) -> tuple[str, str]:
    """The name, and the way from there to an ancestor: `main~2` gives `main` and `~2`."""
    parts = re.fullmatch(r"(?![-+])([^\s:*~^\x00-\x1f]+)([^\s:*\x00-\x1f]*)", ref)
    if not parts:
        raise failure(f"{ref!r} is not a branch, tag or commit")
    return parts[1], parts[2]


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{4,64}", name))


def meanings(name: str, *, local: bool) -> list[str]:
    """Full names and commit ids, of which the first that exists is meant."""
    if name in ("HEAD", "@"):
        return ["HEAD"]
    if name.startswith("refs/") or re.fullmatch(r"[0-9a-fA-F]{40}", name):
        return [name]
    if local and re.fullmatch(r"[A-Z_]+_HEAD|.*@\{.*", name):
        return [name]
    branches = ["remotes/", "heads/", "remotes/origin/"] if local else ["heads/"]
    names = [f"refs/{place}{name}" for place in (*branches, "", "tags/")]
    names += [f"refs/remotes/{name}/HEAD"] * local
    if is_id(name):
        # A few digits, as in the tag 2024, can begin a commit's id by chance.
        return [name, *names] if len(name) >= _SHORT_ID else [*names, name]
    described = re.fullmatch(r".+-\d+-g([0-9a-f]{4,})", name)
    return [*names, described[1]] if described else names


def in_words(meaning: str) -> str:
    for prefix, kind in (("refs/heads/", "branch"), ("refs/remotes/", "branch"), ("refs/tags/", "tag")):
        if meaning.startswith(prefix):
            return f"{kind} {meaning.removeprefix(prefix)}"
    return "default branch (HEAD)" if meaning == "HEAD" else f"branch, tag or commit {meaning}"
