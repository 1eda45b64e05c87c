"""Jobs and their tables of sizes, as people save and mistype them."""

import pytest

from forestcoll_cli import InputError
from forestcoll_cli.ir.job import make_job
from forestcoll_cli.ir.size_files import read_matrix, read_shards

MATRIX = [[0, 1024, 2000000], [7, 0, 0], [4096, 1, 0]]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "sizes.csv").write_bytes(text.encode(encoding))
        return tmp_path / "sizes.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "0 1024 2000000\n7 0 0\n4096 1 0",
        "  0\t1024\t2000000\r\n\r\n7\t0\t0\t\r\n4096\t1\t0\r\n",
        "sep=;\n0;1024;2000000;\n7;0;0;\n4096;1;0;\n;;;",
        '"0","1024","2000000"\n"7","0","0"\n"4096","1","0"',
        ",0,1,2\n0,0,1024,2000000\n1,7,0,0\n2,4096,1,0",
        "0,1,2\n0,1024,2000000\n7,0,0\n4096,1,0",
        "MoE traffic, layer 3\n\nfrom,gpu0,gpu1,gpu2\ngpu0,,1KiB,2 MB\ngpu1,7,-,0\ngpu2,4K,1,",
        "     gpu0 gpu1 gpu2\ngpu0 0 1 KiB 2 MB\ngpu1 7 B 0 0\ngpu2 4096 1 0",
        "```\n#bytes\n0 1024 2000000\n7 0 0\n4096 1 0\n```",
        "# bytes\n0.0e+00 1.024e+03 2.0e+06\n7.0 0.0 0.0 # slow\n4096.0 1.0 0.0",
        "[[0, 1024, 2000000],\n [7, 0, 0],\n [4096, 1, 0]]",
        "[[0, 1024, 2000000], [7, 0, 0], [4096, 1, 0]]",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_matrix_reads_the_same_however_it_is_saved(text, encoding, saved):
    assert read_matrix(saved(text, encoding), 3) == MATRIX


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("0 1 2\n1 0\n1 1 0", 2, "this row has 2 sizes"),
        ("0 5 2\n1 0 1", 2, "has 2 rows"),
        ("0 5 2\n1 0 1\n1 1 0\n1 1 1", 4, "has 4 rows"),
        ("0 1 2 3\n1 0 1 1\n1 1 0 1\n1 1 1 0", 1, "this row has 4 sizes"),
        ("0 1 2\n\n1 0 -4\n1 1 0", 3, "for rank 2, '-4' is negative"),
        ("0,,2\n1,0,1\n1,1,0", 1, "for rank 1, the size is missing"),
        ("0;1.000;2\n1;0;1\n1;1;0", 1, "thousands separator"),
        ('0,"1,024",2\n1,0,1\n1,1,0', 1, "has a comma"),
        ("0 1 2\n1 0 0.5\n1 1 0", 2, "whole number of bytes"),
        ("0 1 2\n1 0 nan\n1 1 0", 2, "not finite"),
        ("g0 0 1 2\ng2 1 0 1\ng1 1 1 0", 1, "out of order"),
        ("0,1,5\n#N/A,0,1\n1,1,0", 2, "'#N/A' does not start with a number"),
        ("only words", 1, "no sizes"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_place(text, line, words, saved):
    with pytest.raises(InputError, match=f"sizes.csv:{line}: .*{words}"):
        read_matrix(saved(text), 3)


@pytest.mark.parametrize(
    "text",
    [
        "5 0 1KiB",
        "5\n0\n1024\n",
        "bytes\n5\n0\n1024",
        "rank,bytes\n0,5\n1,0\n2,1024",
        "a,b,c\n5,0,1K",
    ],
)
def test_shards_may_be_a_row_or_a_column(text, saved):
    assert read_shards(saved(text), 3) == [5, 0, 1024]


@pytest.mark.parametrize("text", ["rank\n0\n1\n2", "0,5\n2,1\n1,7", "5\n6"])
def test_shards_that_are_missing_or_out_of_order_are_refused(text, saved):
    with pytest.raises(InputError, match=r"sizes\.csv:"):
        read_shards(saved(text), 3)


@pytest.mark.parametrize(
    ("collective", "flags", "words"),
    [
        ("broadcast", {"root": 3}, "--root: there is no rank 3; the ranks are 0 to 2"),
        ("gather", {"root": -1}, "no rank -1"),
        ("allgather", {"shards": [1, 2]}, "has 2 sizes, and there are 3 GPUs"),
        ("allgather", {"shards": [1, -2, 1]}, "--shards, rank 1"),
        ("allgather", {"shards": [0, 0, 0]}, "must add up"),
        ("scatter", {"shards": [9, 0, 0]}, "no rank sends"),
        ("allreduce", {"shards": [1, 1, 1]}, "not to allreduce"),
        ("allgather", {"matrix": MATRIX}, "apply to alltoall"),
        ("alltoall", {"matrix": MATRIX[:2]}, "has 2 rows"),
        ("alltoall", {"matrix": [*MATRIX[:2], [1, 2.5, 0]]}, "row 2 of --matrix, rank 1"),
        ("alltoall", {"matrix": [[1 << 61] * 3] * 3}, "must add up"),
        ("alltoall", {"matrix": MATRIX, "sends": [(0, 1, 1)]}, "not both"),
        ("alltoall", {"sends": [(0, 3, 1)]}, "--send 0:3: there is no rank 3"),
        ("alltoall", {"sends": [(0, 1, 1), (0, 1, 2)]}, "given twice"),
        ("alltoall", {"sends": [(1, 1, 8)]}, "no rank sends"),
    ],
)
def test_a_bad_job_is_refused_with_its_place(collective, flags, words):
    with pytest.raises(InputError, match=words):
        make_job(3, collective, **flags)


def test_an_even_matrix_is_the_regular_all_to_all():
    even, regular = make_job(4, "alltoall", matrix=[[64] * 4] * 4), make_job(4, "alltoall")
    assert (even.size, even.units, even.bus_factor) == (256, regular.units, regular.bus_factor)
    assert even.due(2).tolist() == regular.due(2).tolist() == [1, 1, 0, 1]
