"""A controller with whole objects and a named shape, as the manual of 4e82dea has them."""

import slicekit.controller as sk


@sk.custom_resource("example.com/v1")
class Site:
    users: list[str]


services, secrets = sk.Objects(sk.SERVICE), sk.Objects(sk.SECRET)
files, targets = sk.ConfigMaps(), sk.JsonLists("targets.json", key="user", name="targets")


async def items(owner):
    name, users = owner.name, owner.spec.users
    passwords = {user: f"password of {user}" for user in users}
    labels = {f"example.com/{user}": "yes" for user in users}
    service = {"metadata": {"labels": labels}, "spec": {"ports": [{"name": "http", "port": 80}]}}
    return [
        services.item(name, service),
        secrets.item(name, {"stringData": passwords}),
        sk.endpoint("192.0.2.1", ports={"http": 8080}),
        *(sk.Item("text", key=user, shape=files) for user in users),
        *(sk.Item({"user": user}, shape=targets) for user in users),
    ]


controller = sk.Controller(
    "sites.example.com",
    owner=Site,
    children=[services, secrets, sk.EndpointSlices(), files, targets],
    source=sk.Polled(items),
)
