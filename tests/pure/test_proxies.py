"""Which proxy is chosen. The cases follow Go's `httpproxy`, with client-go's ranges."""

import pytest
from yarl import URL

from slicekit.controller.kube.proxies import proxy_for


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", ["localhost", "127.0.0.2", "[::1]"], ["api.test", "192.0.2.1"]),
        ("*", ["api.test", "192.0.2.1"], []),
        ("Corp.Test", ["corp.test", "API.corp.test"], ["mycorp.test", "corp.test.other"]),
        (".corp.test", ["api.corp.test"], ["corp.test"]),
        ("*.corp.test", ["api.corp.test"], ["corp.test"]),
        ("corp.test:6443", ["corp.test:6443"], ["corp.test"]),
        ("corp.test:443", ["corp.test"], ["corp.test:6443"]),
        (" , a.test , 192.0.2.0/25,", ["a.test", "192.0.2.127:6443"], ["192.0.2.128", "b.test"]),
        ("192.0.2.1,2.7", ["192.0.2.1"], ["192.0.2.10", "192.0.2.7"]),
        ("2001:db8::/64,2001:DB8:1::1", ["[2001:db8::5]", "[2001:db8:1::1]"], ["192.0.2.1"]),
        ("[2001:db8::1]:6443", ["[2001:db8::1]:6443"], ["[2001:db8::1]"]),
        ("/,:,[,192.0.2.0/99", [], ["api.test", "192.0.2.1"]),
    ],
)
def test_no_proxy(no_proxy, direct, proxied):
    variables = {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy}
    chosen = {host: proxy_for(URL(f"https://{host}"), "", variables) for host in direct + proxied}
    assert [host for host, proxy in chosen.items() if proxy] == proxied
    assert {str(each.url) for each in chosen.values() if each} <= {"http://proxy.test:3128"}
