import pytest

from tests.support.garbage import make_workflow
from tests.support.manifests import spec

ARCHIVING = "workflows.argoproj.io/workflow-archiving-status"
WORKFLOWS = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "matchAll": True}
LABELS = {
    "a-pending": {ARCHIVING: "Pending"},
    "b-archived": {ARCHIVING: "Archived"},
    "c-closing": {"workflows.argoproj.io/completed": "false"},
    "d-no-archive": {},
}


pytestmark = pytest.mark.usefixtures("argo_crds")


@pytest.mark.parametrize("method", ["auto", "collection", "individual"])
@pytest.mark.parametrize("strategy", ["OnCompletion", "OnSuccess", "OnAge"])
def test_a_workflow_stays_until_it_is_archived(repo, cluster, namespace, strategy, method):
    def left():
        return {each["metadata"]["name"]: each for each in cluster.list("Workflow", namespace)}

    for name, labels in LABELS.items():
        cluster.patch(
            make_workflow(cluster, namespace, name, "Succeeded")[0], {"metadata": {"labels": labels}}
        )
    repo.put(spec("GCPolicy", "old", target=WORKFLOWS, strategy=strategy, method=method, after="0s"))
    assert "Workflows that are not archived yet stay" in repo.run("gc").err
    assert list(left()) == ["a-pending", "c-closing"]
    cluster.patch(left()["a-pending"], {"metadata": {"labels": {ARCHIVING: "Archived"}}})
    repo.sync()
    assert list(left()) == ["c-closing"]
