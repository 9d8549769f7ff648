"""Tables of layers, as people save them."""

from dataclasses import replace

import pytest

from pentad.dlp.topology import Row, read_topology
from pentad.errors import ModelError

HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
STEM, LINE = Row("stem", (20, 1200), (5, 3), 4, 6, (2, 2)), "stem, 20, 1200, 5, 3, 4, 6, 2,\n"
PRODUCT = Row("fc", (7, 30), (1, 30), 1, 11)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "layers.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_topology(tmp_path / "layers.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + LINE,
        LINE,
        "\ufeff" + (HEADER + LINE).replace("\n", "\r\n"),
        (HEADER + LINE).replace("\n", "\r"),
        (HEADER + LINE).replace(",\n", "\n").strip(),
        (HEADER + LINE).replace(" ", "\xa0"),
        (HEADER + LINE).replace(",", "\t"),
        (HEADER + LINE).replace(",", ";"),
        (HEADER + LINE).replace(" ", "\t"),
        HEADER.replace("IFMAP Height", "IFMAP Width") + LINE,
        HEADER.replace("Num Filter", "# Filters") + LINE,
        "Layer,H,W,R,S,C,K,U\n" + LINE,
        "My net, 2024\n\n" + HEADER + "\n,,,,,,\nFirst part (images),\n" + LINE + "\n,,,,,,,,,,,99\nThe end\n",
        "# 1, 2, 3, 4, 5, 6, 7\n" + HEADER + "#old, 9, 9, 1, 1, 1, 1, 1,\n" + LINE.strip() + "#dw, 3\n",
        HEADER + LINE.replace("2,\n", "2 # halves\n"),
        HEADER.strip() + ",,Eh,Ew\n" + LINE.strip() + ",,9,600\n",
        HEADER.strip() + "MACs,Batch size\n" + LINE.strip() + "123456,\n",
        HEADER + LINE.strip() + "2\n",
        HEADER + '"stem","20","1,200",5.0,03,4,6,2,as in the paper\n',
        "," + HEADER + "0," + LINE,
        "Stride,Filters,Channels,Filter W,Filter H,Input W,Input H,Name\n2,6,4,3,5,1200,20,stem\n",
    ],
)
def test_one_convolution_in_many_forms(text, read):
    assert read(text) == [STEM]


@pytest.mark.parametrize("text", ["Layer,M,N,K,\nfc,7,11,30,\n", "fc,7,11,30", "Layer Name, M, K, N\nfc, 7, 30, 11\n"])
def test_one_product_in_many_forms(text, read):
    assert read(text) == [PRODUCT]
    assert PRODUCT.macs == 7 * 11 * 30


def test_what_else_a_row_may_say(read):
    assert (STEM.output, STEM.macs) == ((9, 600), 9 * 600 * 5 * 3 * 4 * 6)
    assert read(HEADER + LINE.replace("stem", "DP_1")) == [replace(STEM, name="DP_1", depthwise=True)]
    assert read(HEADER + LINE.strip() + " 2:4,") == [replace(STEM, sparsity=(2, 4))]
    assert read("Layer,M,N,K,Sparsity\nfc,7,11,30,01:04:00") == [replace(PRODUCT, sparsity=(1, 4))]
    assert read(HEADER.strip() + "Stride width,Batch\n" + LINE.strip() + "3,8") == [
        replace(STEM, stride=(2, 3), batch=8)
    ]
    assert [row.name for row in read("Layer,M,N,K\n1,2,3,4\n1,2,3,4\n,2,3,4\nfc#2,2,3,4")] == [
        "1",
        "1",
        "line 4",
        "fc#2",
    ]
    assert read("Layer,M,N,K\nfc,7,11,30\nfc,7,1.1E+01,30\nTotal,14,22,60") == [PRODUCT, PRODUCT]
    assert read(HEADER + LINE + "Layer,M,N,K\nfc,7,11,30") == [STEM, PRODUCT]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gate, 1, B, 1, 1, H, H, 1,", "input width must be a whole number from 1, not 'B'"),
        ("gate, H, W, R, S, C, K, U,", "input height must be"),
        ("fc, 1, 1, 1, ,1 2, 2, 1,", "filter width is missing"),
        ("fc, 7, 11, 30,", "filter width is missing"),
        ("fc, 8, 8, 3, 3, 4, 4, 0,", "stride must be"),
        ("fc, 8, 8, 3, 3, -4, 4, 1,", "channels must be"),
        ("fc, 8, 8, 3, 3, 1.024, 4, 1,", "channels must be"),
        ("fc, #REF!, 8, 3, 3, 4, 4, 1,", "input height must be"),
        ("fc, 8, 8, 3, 3, 1,024, 4, 1,", "1 follows stride"),
        ("fc, 2, 8, 3, 3, 4, 4, 1,", "a filter of 3 × 3 does not fit"),
        ("fc, 8, 8, 3, 3, 4, 4, 1, 5:4", "a sparsity is N:M"),
        ("fc, 8, 8, 3, 3, 4, 4, 1, 2:4, 1:4", "'2:4' and '1:4'"),
        ("fc 8 8 3 3 4 4 1", "the sizes must be separated"),
        ('"fc, 8, 8, 3, 3, 4, 4, 1', "a quotation mark"),
        ("Layer, IFMAP Height, Filter Height, Channels, Strides", "the header must have"),
    ],
)
def test_an_unclear_row_is_named_by_its_line(row, message, read):
    with pytest.raises(ModelError, match=f"layers.csv, line 4: {message}"):
        read(f"{HEADER}\n{LINE}{row}\n{LINE}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no layers"),
        (HEADER, "has no layers"),
        ("fc, 1, 2, 3, 4, 5", "line 1: there is no header"),
        ("Layer,M,N,K\n" + LINE, "line 2: 3 follows K"),
        (HEADER.strip() + "Padding\n" + LINE.strip() + "1", "line 2: the format has no padding"),
        ((HEADER + LINE).encode("utf-16"), "line 1: this is not UTF-8"),
    ],
)
def test_an_unclear_file_is_refused(text, message, read):
    with pytest.raises(ModelError, match=message):
        read(text)
