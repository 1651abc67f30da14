"""A program that says who slicekit's client is, for each line of JSON that it is given."""

import json
import os
import sys

from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kube.client import Target, connect

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


async def user_of(client):
    return json.loads(await client.request("POST", REVIEWS, {}))["status"]["userInfo"]


async def _answer(variables, kubeconfig, context):
    os.environ.clear()
    os.environ.update(variables)
    try:
        async with connect(Target(kubeconfig, context)) as client:
            return await user_of(client)
    except SlicekitError as error:
        return str(error)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(run_on_uvloop(_answer(**json.loads(line)))), flush=True)
