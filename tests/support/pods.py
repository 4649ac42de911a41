"""Real Pods, made by kube-controller-manager. No kubelet runs, so a test gives each the status of one."""

from contextlib import contextmanager

from keyhaul.kube.sandbox import sandbox
from keyhaul.programs.catalog import find
from keyhaul.programs.process import serving
from keyhaul.state.report import timestamp
from tests.support.cluster import Cluster, eventually

CONTROLLERS = "deployment replicaset statefulset daemonset job serviceaccount resourcequota"


@contextmanager
def sandbox_with_pods():
    """For an `api_server` fixture of a test folder's own."""
    with sandbox() as box:
        names = ",".join(f"{each}-controller" for each in CONTROLLERS.split())
        options = [f"--kubeconfig={box.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        command = [find("kube-controller-manager"), *options, f"--controllers={names}"]
        with serving(command, box.folder / "kube-controller-manager.log"):
            probe = Cluster(box)
            eventually(lambda: probe.get("serviceaccounts", "default"))
            yield box


def pods(cluster, image=None, namespace=None):
    """Those that are not on their way out."""
    return [
        each
        for each in cluster.request("GET", cluster.path("pods", namespace=namespace))["items"]
        if "deletionTimestamp" not in each["metadata"]
        and image in (None, each["spec"]["containers"][0]["image"])
    ]


def waiting(reason, message="", **more):
    return {"state": {"waiting": {"reason": reason, "message": message}}, **more}


def crashing(code=1, reason="Error", message=""):
    """`message` is the container's termination message."""
    last = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    return waiting(
        "CrashLoopBackOff", "back-off 10s restarting failed container", lastState=last, restartCount=3
    )


def running(*, ready=True):
    return {"state": {"running": {"startedAt": timestamp()}}, "ready": ready, "started": True}


def set_status(cluster, pod, container):
    """Gives each container of the pod what `running`, `crashing` or `waiting` has returned."""
    base = {"imageID": "", "ready": False, "restartCount": 0}
    statuses = [
        {"name": each["name"], "image": each["image"], **base, **container}
        for each in pod["spec"]["containers"]
    ]
    ready = {"type": "Ready", "status": str(statuses[0]["ready"]), "lastTransitionTime": timestamp()}
    has_run = "running" in container["state"] or "lastState" in container
    status = {
        "phase": "Running" if has_run else "Pending",
        "conditions": [ready],
        "containerStatuses": statuses,
    }
    path = cluster.path("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])
    cluster.request("PATCH", f"{path}/status", {"status": status})


def play_kubelet(cluster, image, container, namespace=None):
    """Waits for a pod of that image, and sets the status of all that there are. Returns the first's name."""
    found = eventually(lambda: pods(cluster, image, namespace))
    for pod in found:
        set_status(cluster, pod, container)
    return found[0]["metadata"]["name"]
