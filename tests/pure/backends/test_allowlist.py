"""The address guard, and the flags and annotation that feed it. Every address here is data."""

import json
import random
from ipaddress import IPv4Address, IPv6Address, ip_network

import click
import pytest
from click.testing import CliRunner

from slicekit.controller.builtin.backends.allowlist import Allowlist, parse_address
from slicekit.controller.builtin.backends.multus import NETWORK_STATUS, network_addresses
from slicekit.controller.cli.selection import Choice, choice_options
from slicekit.controller.planning.addresses import address_problem

EVERYTHING = ("0.0.0.0/0", "::/0")


def refusal(address, *networks):
    return Allowlist(tuple(map(ip_network, networks))).refusal(parse_address(address))


def disguises(inner):
    number = int(IPv4Address(inner))
    prefixes = ("::ffff:0:0", "64:ff9b::", "::ffff:0:0:0", "::")
    sixtofour = int(IPv6Address("2002::1")) | number << 80
    teredo = int(IPv6Address("2001:0:c000:201::")) | number ^ 0xFFFFFFFF
    forms = [*(int(IPv6Address(each)) | number for each in prefixes), sixtofour, teredo]
    return [str(IPv6Address(each)) for each in forms]


def test_only_the_given_ranges_are_allowed():
    assert "without --allow-cidr" in refusal("192.0.2.1")
    assert refusal("192.0.2.127", "192.0.2.0/25") is None
    assert "outside" in refusal("192.0.2.128", "192.0.2.0/25")
    assert "outside" in refusal("2001:db8::1", "0.0.0.0/0")
    assert "outside" in refusal("::ffff:192.0.2.1", "::/0")


@pytest.mark.parametrize(
    "address", ["127.8.0.1", "169.254.7.7", "0.0.0.0", "224.0.0.1", "168.63.129.16"]
)
def test_some_ipv4_addresses_are_refused_in_any_form_whatever_the_flag(address):
    for form in (address, *disguises(address)):
        assert "never allowed" in refusal(form, *EVERYTHING)


@pytest.mark.parametrize("address", ["::1", "::", "fe80::1", "febf::1", "ff02::1", "fd00:ec2::23"])
def test_some_ipv6_addresses_are_refused_whatever_the_flag(address):
    assert "never allowed" in refusal(address, *EVERYTHING)


def test_an_ipv6_form_is_allowed_only_with_the_ipv4_address_inside_it():
    for form in disguises("192.0.2.9"):
        assert refusal(form, "::/0", "192.0.2.0/24") is None
    for form in disguises("10.0.0.9"):
        assert "outside" in refusal(form, "::/0", "192.0.2.0/24")


def test_the_local_nat64_range_must_be_named():
    assert "needs an --allow-cidr within" in refusal("64:ff9b:1::c000:201", *EVERYTHING)
    assert refusal("64:ff9b:1::c000:201", "64:ff9b:1::c000:200/120") is None


def test_whatever_is_allowed_fits_in_a_slice():
    rng = random.Random(1)
    starts = [b"\0" * 15, b"\0" * 10 + b"\xff\xff", b"\xfe", b"\xff", b""]
    addresses = [IPv4Address(rng.randbytes(4)) for _ in range(500)]
    addresses += [IPv6Address((rng.choice(starts) + rng.randbytes(16))[:16]) for _ in range(500)]
    allowed = [each for each in map(str, addresses) if not refusal(each, *EVERYTHING)]
    assert 500 < len(allowed) < 1000
    assert [each for each in allowed if address_problem(str(parse_address(each)))] == []


def run(*arguments, **env):
    @click.command()
    @choice_options
    def command(**parameters):
        choice = Choice(**parameters)
        print(*choice.allow_cidrs, *choice.nameservers, *(c.name for c in choice.controllers()))

    return CliRunner().invoke(command, arguments, env=env)


def test_flags_and_variables_take_lists():
    expected = ["10.0.0.0/8", "fd00::/8", "192.0.2.1/32", "10.0.0.2:53", "[fd00::2]:53", "[::1]:54"]
    expected += ["pod-backends", "external-backends"]
    flags = ["--allow-cidr=10.0.0.0/8,fd00::/8", "--allow-cidr=192.0.2.1"]
    assert run(*flags, "--nameserver=10.0.0.2,fd00::2,[::1]:54").output.split() == expected
    variables = {
        "SLICEKIT_ALLOW_CIDR": "10.0.0.0/8, fd00::/8 192.0.2.1\n",
        "SLICEKIT_NAMESERVER": "10.0.0.2:53,[fd00::2] [::1]:54",
    }
    assert run(**variables).output.split() == expected


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--allow-cidr=10.0.0.0/33", "does not appear to be"),
        ("--allow-cidr=all", "'all' does not appear to be"),
        ("--nameserver=dns.example.com", "is not an IP address"),
        ("--nameserver=10.0.0.2:0", "is not an IP address"),
        ("--nameserver=10.0.0.2:65536", "is not an IP address"),
        ("--nameserver=10.0.0.0/8", "is not an IP address"),
        ("--enable=nothing", "is none of services"),
    ],
)
def test_a_bad_flag_is_wrong_usage(flag, message):
    result = run(flag)
    assert result.exit_code == 2
    assert message in result.output


def on_network(status, network):
    text = status if isinstance(status, str) else json.dumps(status)
    pod = {"metadata": {"namespace": "here", "annotations": {NETWORK_STATUS: text}}}
    return list(map(str, network_addresses(pod, network)))


def test_a_network_is_found_by_its_name_in_the_pods_namespace_or_in_full():
    status = [
        {"name": "cni", "ips": ["10.0.0.1"], "default": True, "dns": {}},
        {"name": "there/san", "interface": "net1", "ips": ["10.1.0.1"]},
        {"name": "here/san", "ips": ["10.2.0.1", "FD00::0:1"]},
        {"name": "here/layer2", "mac": "02:00:00:00:00:01"},
    ]
    assert on_network(status, "san") == ["10.2.0.1", "fd00::1"]
    assert on_network(status, "there/san") == ["10.1.0.1"]
    assert on_network(status, "cni") == ["10.0.0.1"]
    assert on_network(status, "layer2") == on_network("", "san") == []
    assert network_addresses({"metadata": {"namespace": "here"}}, "san") == []


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ({"name": "san"}, "cannot be read"),
        ([{"name": "san", "ips": "10.0.0.1"}], "cannot be read"),
        ([{"name": "san", "ips": [1]}], "cannot be read"),
        pytest.param('[{"dns":' + "[" * 200_000, "cannot be read", id="deep"),
        ([{"name": "san", "ips": ["010.0.0.1"]}], "not an IP address"),
        ([{"name": "san", "ips": ["fd00::1%eth0"]}], "not an IP address"),
        ([{"name": "san", "ips": ["10.0.0.1"] * 17}], "17 addresses"),
    ],
)
def test_a_bad_annotation_is_a_value_error(status, message):
    with pytest.raises(ValueError, match=message):
        on_network(status, "san")
