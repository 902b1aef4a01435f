"""Values that git states and a platform adds to. An apply replaces them whole, so it echoes additions."""

from collections.abc import Callable, Iterator
from typing import Any

from reconciler.core.objects import Manifest, Path, dig, group_of
from reconciler.core.quantities import amount
from reconciler.plan.fields import replaced
from reconciler.plan.ownership import Ownership
from reconciler.spec.builtin_kinds import WEBHOOKS, is_builtin

_AKS_KEYS = ("control-plane", "kubernetes.azure.com/managedby")
# Go leaves these out where they are false or zero.
_OMITTED_WHEN_ZERO = frozenset(("initialDelaySeconds", "readOnly", "stdin", "stdinOnce", "tty"))


def with_additions(
    wanted: Manifest, live: Manifest, observed: Ownership, *, unchanged_in_git: bool
) -> Manifest:
    """An item that git has just dropped looks like an addition, so then only known ones are carried.

    `observed` is from before we took over what was set by hand.
    """
    ownership = Ownership(live)
    for ours, theirs, is_known in _extensible_lists(wanted, live):
        stated = dig(wanted, *ours, default=[])
        if isinstance(stated, list) and not observed.is_held_by_hand(theirs):
            keeps_all = unchanged_in_git and ownership.is_held_by_controller(theirs)
            kept = [i for i in dig(live, *theirs, default=[]) if i in stated or keeps_all or is_known(i)]
            if any(item not in stated for item in kept):
                wanted = replaced(wanted, ours, kept + [item for item in stated if item not in kept])
    if not is_builtin(group_of(wanted["apiVersion"])):
        # A controller that writes a custom resource back from its Go types respells every list in it.
        for path in ownership.located(ownership.of_controllers()):
            stated, present = dig(wanted, *path), dig(live, *path)
            is_respelt = isinstance(stated, list) and stated != present and _alike(stated, present, "")
            if is_respelt and (unchanged_in_git or _alike(stated, present, "", only_resources=True)):
                wanted = replaced(wanted, path, present)
    return wanted


def _extensible_lists(wanted: Manifest, live: Manifest) -> Iterator[tuple[Path, Path, Callable[[Any], bool]]]:
    """Each as it lies in git and in the cluster, with the test for what a known platform adds."""
    if (wanted["apiVersion"], wanted["kind"]) == ("v1", "ServiceAccount") and "imagePullSecrets" in wanted:
        at = ("imagePullSecrets",)
        yield at, at, lambda item: "-dockercfg-" in item.get("name", "")
    if wanted["kind"] in WEBHOOKS and isinstance(hooks := wanted.get("webhooks"), list):
        names = [hook["name"] for hook in live.get("webhooks", ())]
        for index, hook in enumerate(hooks):
            if dig(hook, "name") in names and isinstance(hook.get("namespaceSelector"), dict):
                inner = ("namespaceSelector", "matchExpressions")
                theirs = ("webhooks", names.index(hook["name"]), *inner)
                yield ("webhooks", index, *inner), theirs, lambda item: item["key"] in _AKS_KEYS


def _alike(stated: Any, present: Any, parent: str, *, only_resources: bool = False) -> bool:
    """Equal but for empty maps that were added, zero values that were left out, and how amounts are spelt."""
    if isinstance(stated, list) and isinstance(present, list):
        return len(stated) == len(present) and all(
            _alike(*pair, parent, only_resources=only_resources) for pair in zip(stated, present, strict=True)
        )
    if not (isinstance(stated, dict) and isinstance(present, dict)):
        return bool(stated == present)
    for key in stated.keys() | present.keys():
        ours, theirs = stated.get(key), present.get(key)
        if ours is None:
            same = theirs is None or (theirs == {} and (key == "resources" or not only_resources))
        elif theirs is None:
            same = ours in ([], "") or (not ours and key in _OMITTED_WHEN_ZERO)
        elif parent in ("limits", "requests"):
            same = amount(ours) == amount(theirs)
        else:
            same = _alike(ours, theirs, key, only_resources=only_resources)
        if not same:
            return False
    return True
