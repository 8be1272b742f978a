"""An API server on loopback that is also its own operator and node: pods are real processes."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from uuid import uuid4

from aiohttp import web

from tests.deploy.schemas import errors

UNPLACED = {"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu"}


def reply(content, status=200):
    response = web.json_response(content, status=status)
    response.force_close()  # kr8s has no way to close the connections that it keeps.
    return response


class FakeKubernetes:
    def __init__(self, folder):
        self.folder = folder
        self.objects = {}  # by plural and name
        self.processes = {}  # by the uid of the pod
        self.operator = True
        self.refused = {}  # the status of the answer, by plural
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.scheduler_port = free.getsockname()[1]

    async def start(self):
        app = web.Application()
        collection = "/{api:.*}/namespaces/lab/{plural:[a-z]+}"
        app.router.add_get("/version{slash:/?}", self.version)
        app.router.add_get(collection + "/{name}/portforward", self.forward)
        app.router.add_get(collection, self.list)
        app.router.add_post(collection, self.create)
        app.router.add_delete(collection + "/{name}", self.delete)
        self.runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self.runner.addresses[0][1]}"

    async def stop(self):
        while self.objects:
            self.remove(next(iter(self.objects)))
        await self.runner.cleanup()

    async def version(self, request):
        return reply({"gitVersion": "v1.33.0"})

    async def list(self, request):
        wanted = dict(pair.split("=") for pair in request.query["labelSelector"].split(","))
        items = [
            each
            for (plural, _), each in self.objects.items()
            if plural == request.match_info["plural"]
            and wanted.items() <= each["metadata"]["labels"].items()
        ]
        return reply({"items": items, "metadata": {}})

    async def create(self, request):
        plural, content = request.match_info["plural"], await request.json()
        if plural in self.refused:
            return reply({"message": f"no {plural}"}, status=self.refused[plural])
        if plural.startswith("dask") and (wrong := errors(content)):
            return reply({"message": wrong[0]}, status=422)
        self.add(plural, content)
        if plural == "secrets" and self.operator:  # Until now no pod could have mounted it.
            for name, text in content["stringData"].items():
                (self.folder / name).write_text(text)
            await self.start_cluster(self.objects["daskjobs", content["metadata"]["name"]])
        if plural == "daskworkergroups":
            labels = content["metadata"]["labels"] | {
                "dask.org/workergroup-name": content["metadata"]["name"]
            }
            self.start_pod(content, labels, content["spec"]["worker"]["spec"])
        return reply(content)

    async def delete(self, request):
        key = (request.match_info["plural"], request.match_info["name"])
        if key not in self.objects:
            return reply({"message": "not found"}, status=404)
        return reply(self.remove(key))

    async def forward(self, request):
        """Each frame begins with its channel, and each channel's first frame holds the port."""
        tunnel = web.WebSocketResponse()
        await tunnel.prepare(request)
        reader, writer = await asyncio.open_connection("127.0.0.1", self.scheduler_port)

        async def answer():
            with suppress(OSError):
                for channel in (b"\0", b"\1"):
                    await tunnel.send_bytes(channel + b"\x52\x22")
                while chunk := await reader.read(2**15):
                    await tunnel.send_bytes(b"\0" + chunk)
            await tunnel.close()

        answering = asyncio.create_task(answer())
        try:
            async for message in tunnel:
                writer.write(message.data[1:])
        finally:
            answering.cancel()
            writer.close()
        return tunnel

    def add(self, plural, content, *, owner=None):
        content["metadata"] |= {"uid": uuid4().hex, "namespace": "lab"}
        if owner:
            content["metadata"]["ownerReferences"] = [{"uid": owner["metadata"]["uid"]}]
        self.objects[plural, content["metadata"]["name"]] = content
        return content

    def remove(self, key):
        """With all that it owns, as the garbage collector does."""
        gone = self.objects.pop(key)
        uid = gone["metadata"]["uid"]
        if process := self.processes.pop(uid, None):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        for other, each in list(self.objects.items()):
            if [owner["uid"] for owner in each["metadata"].get("ownerReferences", [])] == [uid]:
                self.remove(other)
        return gone

    async def start_cluster(self, job):
        name = job["metadata"]["name"]
        labels = {"dask.org/cluster-name": name}
        metadata = {"name": name, "labels": labels}
        cluster = {"apiVersion": job["apiVersion"], "kind": "DaskCluster", "metadata": metadata}
        self.add("daskclusters", cluster, owner=job)
        pod = job["spec"]["cluster"]["spec"]["scheduler"]["spec"]
        self.start_pod(cluster, labels | {"dask.org/component": "scheduler"}, pod)
        while "Scheduler at" not in (self.folder / f"{name}.log").read_text():
            await asyncio.sleep(0.05)

    def start_pod(self, owner, labels, spec):
        name = owner["metadata"]["name"]
        pod = self.add("pods", {"metadata": {"name": name, "labels": labels}}, owner=owner)
        if "nvidia.com/gpu" in spec["containers"][0]["resources"]["limits"]:
            pod["status"] = {"phase": "Pending", "conditions": [UNPLACED]}
            return
        pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.processes[pod["metadata"]["uid"]] = self.run(name, spec["containers"][0])

    def run(self, name, container):
        """The container's command, with this machine's paths and ports, on loopback."""
        line = "\n".join(container["command"])
        for there, here in [
            (r"0\.0\.0\.0|[\w-]+-scheduler", "127.0.0.1"),
            (r"(?<=[:=])8786", str(self.scheduler_port)),
            (":8787", ":0"),
            ("/etc/ki67dask", str(self.folder)),
            ("^dask\nworker", "dask\nworker\n--host=127.0.0.1"),
        ]:
            line = re.sub(there, here, line)
        with (self.folder / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-m", *line.split("\n")],
                env=os.environ | {each["name"]: each["value"] for each in container["env"]},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
