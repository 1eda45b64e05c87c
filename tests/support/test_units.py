from fractions import Fraction

import pytest

from forestcoll_cli.support.units import (
    format_size,
    parse_bandwidth,
    parse_latency,
    parse_ratio,
    parse_size,
)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_bandwidth, "12.5GB/s", Fraction(25, 2)),
        (parse_bandwidth, "400 Gb/s", 50),
        (parse_bandwidth, "400 Gbps", 50),
        (parse_bandwidth, "400 gbit/s", 50),
        (parse_bandwidth, "25 GBps", 25),
        (parse_bandwidth, "1.8 TB / s", 1800),
        (parse_bandwidth, "1e3 MB/s", 1),
        (parse_bandwidth, "1 GiB/s", Fraction(2**30, 10**9)),
        (parse_bandwidth, "100/3 GB/s", Fraction(100, 3)),
        (parse_bandwidth, f"0.{'3' * 40} GB/s", Fraction(10**40 // 3, 10**40)),
        (parse_latency, "2 us", Fraction(2, 10**6)),
        (parse_latency, "2 \N{MICRO SIGN}s", Fraction(2, 10**6)),
        (parse_latency, "0ns", 0),
        (parse_ratio, "3:2", Fraction(3, 2)),
        (parse_ratio, "1.5", Fraction(3, 2)),
        (parse_size, "4096", 4096),
        (parse_size, "8MB", 8 * 10**6),
        (parse_size, "8 MiB", 8 * 2**20),
        (parse_size, "8M", 8 * 2**20),
        (parse_size, "1.5g", 3 * 2**29),
        (parse_size, "4k", 4096),
    ],
)
def test_quantities_are_exact(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_bandwidth, "200", "needs a unit"),
        (parse_bandwidth, "200 gb/s", "bytes or bits"),
        (parse_bandwidth, "200 GBPS", "bytes or bits"),
        (parse_bandwidth, "200 GB", "unknown unit"),
        (parse_bandwidth, "12,5 GB/s", "comma"),
        (parse_bandwidth, "1/0 GB/s", "divides by zero"),
        (parse_bandwidth, "1e-50 GB/s", "out of range"),
        (parse_latency, "2", "units"),
        (parse_latency, "-2 us", "negative"),
        (parse_ratio, "0", "positive ratio"),
        (parse_size, "0", "whole number"),
        (parse_size, "1.5", "whole number"),
        (parse_size, "8Mb", "bits"),
        (parse_size, "lots", "number"),
        (parse_size, "8 MX", "unknown unit"),
    ],
)
def test_doubtful_quantities_are_refused(parse, text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


@pytest.mark.parametrize("text", ["1 B", "1023 B", "1 KiB", "1.5 KiB", "8 MB", "1 GiB", "4 TiB"])
def test_sizes_are_formatted_as_they_were_written(text):
    assert format_size(parse_size(text)) == text
