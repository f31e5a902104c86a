"""`gemm.file`, as spreadsheets save it."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flopline.errors import BadInput
from flopline.workloads.shape_file import read_shapes

CLEAN = "m,k,n,batch,dtype,name\n64,4096,32,,fp16,qkv\n8,16,24,3,,\n"
EXPECTED = [(64, 4096, 32, None, "float16", "qkv"), (8, 16, 24, 3, None, None)]


def read(folder, content):
    (folder / "shapes.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return [(s.m, s.k, s.n, s.batch, s.dtype, s.name) for s in read_shapes(folder / "shapes.csv")]


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from([[], [["Our shapes, for 2026"], [""] * 7], [["sep=;"]]]),
    st.permutations(range(7)),
    st.sampled_from(["{}", " {} ", '"{}"']),
    st.sampled_from(["4096", "4096.0", "4 096", "4.096E+03"]),
    st.sampled_from(["HALF", "float16", "Fp16"]),
)
def test_any_way_of_saving_gives_the_same_shapes(tmp_path_factory, delimiter, end, mark, title, order, cell, k, dtype):
    table = [["M", "k", "N", "Batch", "DType", "Name", "notes"], ["64", k, "32", "", dtype, "qkv", "x"], [""] * 7]
    rows = [[row[index] for index in order] for row in [*table, ["8", "16", "24", "3", "", "", ""]]]
    text = mark + end.join(delimiter.join(map(cell.format, row)) for row in [*title, *rows])
    assert read(tmp_path_factory.mktemp("t"), text) == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("m,k\n1,2\n", "missing: n"),
        ("m,k,n\n", "from 1 to"),
        ("title\nm,k,n\n1,2,3\n\n1,,3\n", "line 5: k is empty"),
        ("m;k;n\n1;1.024;3\n", "line 2: k is 1.024, which may be"),
        ('m,k,n\n1,"2,000",3\n', "line 2: k is 2,000"),
        ("m,k,n\n1,4,096,3\n", "line 2: it has more cells"),
        ("m,k,n\n1,5.12E+04,3\n", "rounded"),
        ("m,k,n\n1,2.5,3\n", "line 2: k should be a whole number"),
        ("name,m,k,n\na,1,2,3\nTotal,1,2,3\n", "line 3: 'Total' looks like"),
        ("m,k,n\n0,2,3\n", "line 2: m"),
        ("m,k,n,dtype\n1,2,3,int4\n", "line 2: dtype"),
        ("m,k,n,N\n1,2,3,4\n", "two columns"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("m,k,n,name\n1,2,3,caf\xe9\n".encode("cp1252"), "line 2: name is not text in UTF-8"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, content, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, content)


def test_the_file_replaces_the_presets_shapes(flopline):
    Path("my [shapes].csv").write_text(CLEAN)
    names = [row["name"] for row in flopline.listed("gemm", "gemm.file=my [shapes].csv")]
    assert names == ["qkv/mm/float16/64x4096x32", "bmm/float32/8x16x24/b3"]
    flopline.run("gemm", "gemm.file=absent.csv").refused("absent.csv")
