"""The checks on URLs, as functions. Nothing here connects or looks a name up."""

import pytest

from anabranch.nodes.web.errors import RequestRefused
from anabranch.nodes.web.guards import is_link_local, is_listed, refuse_link_local
from anabranch.nodes.web.urls import compose, parse


@pytest.mark.parametrize(
    "host",
    [
        "169.254.1.2", "169.254.1.2.", "2851995906", "0xa9fe0102", "0251.0376.1.2", "169.254.258",
        "169.16646402", "\uff11\uff16\uff19.254.1.2", "169\u3002254\u30021\u30022",
        "u@169.254.1.2:80",
        "[fe80::1]", "[FEBF::1]", "[fe80::1%25eth0]", "[::ffff:169.254.1.2]", "[::ffff:a9fe:102]",
        "[::169.254.1.2]", "[64:ff9b::a9fe:102]", "[2002:a9fe:102::]", "[fd00:ec2::254]",
    ],
)  # fmt: skip
def test_link_local_addresses_in_every_spelling(host):
    assert is_link_local(parse(f"http://{host}/").origin.host)


@pytest.mark.parametrize(
    "host", ["169.253.1.2", "127.0.0.1", "10.0.0.1", "::1", "fec0::1", "169.254.1.2.example.test"]
)
def test_other_hosts_are_not_link_local(host):
    assert not is_link_local(host)


def test_one_link_local_address_among_those_of_a_name_refuses_it():
    refuse_link_local(["192.0.2.1", "2001:db8::1"])
    with pytest.raises(RequestRefused, match="link-local"):
        refuse_link_local(["192.0.2.1", "fe80::1%2"])


@pytest.mark.parametrize(
    ("entry", "url", "listed"),
    [
        ("a.test", "https://A.test.:8443/x", True),
        ("a.test", "https://a.test.b.test", False),
        ("a.test", "https://a.test@b.test", False),
        ("a.test", "https://b.test/a.test", False),
        ("a.test", "https://b.test#@a.test", False),
        ("a.test", "https://x.a.test", False),
        ("*.a.test", "https://x.a.test", True),
        ("*.a.test", "https://xa.test", False),
        ("a.test:443", "https://a.test", True),
        ("a.test:80", "https://a.test", False),
        ("https://a.test", "http://a.test", False),
        ("https://a.test/path", "https://a.test:443", True),
        ("bücher.test", "http://xn--bcher-kva.test", True),
        ("[::1]", "http://[0::1]:8", True),
        ("*", "http://a.test", True),
    ],
)
def test_hosts(entry, url, listed):
    assert is_listed(parse(url).origin, [entry]) is listed


def composed(template, value):
    before, after = template.split("{}")
    return compose([(before, False), (value, True), (after, False)])


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("https://a.test{}", ".b.test"),
        ("https://a.test{}/x", "@b.test"),
        ("https://a.test{}", "ing"),
        ("https://{}.a.test/", "b.test/"),
        ("https://{}.a.test/", "b.test#"),
        ("https://a.test:{}/", "1@b.test"),
        ("https://{}/x", "a.test/admin?"),
        ("https://me:pw@{}/x", "a.test"),
        ("https://a.test/u/{}/x", ".."),
        ("https://a.test/u/{}", "."),
        ("https://a.test/u/.{}?x", "."),
        ("https://a.test/u/%{}", "2e"),
    ],
)
def test_a_value_makes_no_new_host_and_climbs_no_path(template, value):
    with pytest.raises(RequestRefused):
        composed(template, value)


@pytest.mark.parametrize(
    ("template", "value", "url", "spelt"),
    [
        ("https://{}.a.test/", "eu-1", "https://eu-1.a.test/", False),
        ("https://a.test:{}", "8", "https://a.test:8", False),
        ("https://me:{}@a.test", "b.test/@", "https://me:b.test%2F%40@a.test", True),
        ("https://a.test?q={}", "//b.test", "https://a.test?q=%2F%2Fb.test", True),
        ("https://a.test/{}", "%2e%2e", "https://a.test/%252e%252e", True),
    ],
)
def test_only_a_value_in_the_host_or_port_makes_the_origin_run_data(template, value, url, spelt):
    assert composed(template, value) == (url, spelt)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "a.test",
        "ftp://a.test",
        "http://",
        "http://a b",
        "http://a..b",
        "http://a:x",
        "http://a/\nb",
    ],
)
def test_what_is_no_url(url):
    with pytest.raises(RequestRefused, match="is no URL"):
        parse(url)


def test_a_login_is_not_shown():
    assert parse("http://me:p@w@a.test/a@b").shown == "http://me:***@a.test/a@b"
    assert parse("http://token@a.test").shown == "http://***@a.test"
