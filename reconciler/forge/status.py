"""The mark beside a commit that says whether it reached the cluster."""

import re

from reconciler.forge.api import Api, Forge

# GitHub refuses a longer one.
_LONGEST_DESCRIPTION = 140
# It also refuses a character that takes four bytes, such as an emoji.
_REFUSED = re.compile(r"[\ud800-\udfff\U00010000-\U0010ffff]")


def set_commit_status(
    forge: Forge,
    api_url: str,
    repository: str,
    token: str,
    commit: str,
    *,
    context: str,
    succeeded: bool,
    description: str,
) -> None:
    """`api_url` is the API's root, with `/api/v4` on GitLab. `description` must be redacted already."""
    description = _REFUSED.sub("\N{REPLACEMENT CHARACTER}", description)
    if len(description) > _LONGEST_DESCRIPTION:
        description = description[: _LONGEST_DESCRIPTION - 1] + "…"
    label, failed = ("context", "failure") if forge == "github" else ("name", "failed")
    status = {label: context, "state": "success" if succeeded else failed, "description": description}
    api = Api(forge, api_url, token)
    api.request("POST", f"{api.repository_path(repository)}/statuses/{commit}", status)
