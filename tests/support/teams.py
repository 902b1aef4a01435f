"""A repository whose root declares one app for each team."""

import shutil

from tests.support.manifests import deployment, spec
from tests.support.samples import job

BROKEN = "kind: [\n"


def app(name, **fields):
    return spec("App", name) | {"spec": {"path": f"apps/{name}"} | fields}


def rollout(name="web", version="1", outcome=None):
    workload = deployment(name, image=f"example.invalid/{name}:{version}")
    if outcome:
        workload["spec"]["template"]["metadata"]["annotations"] = {"sandbox.reconciler.dev/outcome": outcome}
    return workload


def hook(name="migrate", phase="before", outcome=None, key="reconciler.dev/hook", annotations=None, **fields):
    return job(
        name, annotations={key: phase} | (annotations or {}), outcome=outcome, backoffLimit=0, **fields
    )


def states(result):
    """Of a result's JSON, or of `run`'s last pass."""
    return {each["name"]: each["state"] for each in getattr(result, "json", result)["apps"]}


class Teams:
    def __init__(self, repo):
        self.repo, self._apps = repo, {}

    def set(self, name, *documents, **fields):
        """Declares the app, with `fields` if there are any, and makes these the whole of its folder."""
        if fields or name not in self._apps:
            self._apps[name] = app(name, **fields)
        self.repo.write(f"apps/{name}/main.yaml", *documents)
        self.repo.write("specs/apps.yaml", *self._apps.values())

    def drop(self, name):
        del self._apps[name]
        shutil.rmtree(self.repo.folder / "apps" / name)
        self.repo.write("specs/apps.yaml", *self._apps.values())

    def sync(self, *flags, code=0):
        self.commit = self.repo.commit()
        return self.repo.sync(*flags, code=code)
