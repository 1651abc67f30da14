"""The programs that read slices, and databases. As a script, it fetches all that the tests run."""

from slicekit.controller.localcluster.programs import DEFAULT_VERSION, fetch, server_folder

_PACKAGES = {
    "kube-proxy": ("kubernetes-node", DEFAULT_VERSION),
    "traefik": ("traefik", "3"),
    "coredns": ("coredns",),
    "postgres": ("postgresql", "17"),
    "redis-server": ("redis-server",),
}


def program(name):
    return fetch(*_PACKAGES[name]) / name


if __name__ == "__main__":
    server_folder()
    for each in _PACKAGES:
        program(each)
